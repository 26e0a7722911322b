"""Designs: X b, X' r and X' W X for one block of rows.

Coefficients are (p,), or (p, k) for a vector family. A row's curvature is then a number or a (k, k) matrix.
"""

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from glmjax.core.linalg import matmul

_SLAB_ROWS = 512  # rows whose column products are formed at once, so that they stay in cache
_PRODUCT_LIMIT = 128  # columns up to which all their pairwise products are worth forming


def _triangle(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs i <= j, and for each cell of the square the position of its pair."""
    first, second = np.triu_indices(size)
    position = np.empty((size, size), np.int32)
    position[first, second] = position[second, first] = np.arange(len(first))
    return first, second, position


def _by_row(values: Array, like: Array) -> Array:
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


@register_dataclass
@dataclass(frozen=True)
class Dense:
    """An (n, p) array."""

    values: Array

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def predict(self, coefficients: Array) -> Array:
        return matmul(self.values, coefficients)

    def pull(self, slopes: Array) -> Array:
        return matmul(slopes.T, self.values).T

    def diagonal(self, weights: Array) -> Array:
        return Dense(self.values**2).pull(weights)

    def gram(self, weights: Array) -> Array:
        return matmul((self.values * weights[:, None]).T, self.values)

    def grams(self, weights: Array) -> Array:
        """One Gram matrix for each column of `weights`, from the products of pairs of columns."""
        if self.width > _PRODUCT_LIMIT or weights.shape[1] < 6:
            return lax.map(self.gram, weights.T)
        first, second, position = _triangle(self.width)
        rows = min(_SLAB_ROWS, len(weights))

        def slabs(array: Array) -> Array:
            return jnp.pad(array, ((0, -len(array) % rows), (0, 0))).reshape(-1, rows, array.shape[1])

        def add_slab(total: Array, slab: tuple[Array, Array]) -> tuple[Array, None]:
            columns, slab_weights = slab
            return total + matmul(columns[first] * columns[second], slab_weights), None

        zero = jnp.zeros((len(first), weights.shape[1]), weights.dtype)
        packed, _ = lax.scan(add_slab, zero, (slabs(self.values).mT, slabs(weights)))
        return packed.T[:, position]


@register_dataclass
@dataclass(frozen=True)
class Shared(Dense):
    """A dense design that many models share: under `vmap`, all their Hessians are one matrix product."""

    products: Array

    @staticmethod
    def of(values: Array) -> "Shared":
        first, second, _ = _triangle(values.shape[1])
        return Shared(values, values[:, first] * values[:, second])

    def gram(self, weights: Array) -> Array:
        return matmul(weights, self.products)[_triangle(self.width)[2]]

    def grams(self, weights: Array) -> Array:
        return matmul(weights.T, self.products)[:, _triangle(self.width)[2]]


@register_dataclass
@dataclass(frozen=True)
class Indexed:
    """A few dense columns, and for each row a few entries elsewhere: factor codes or a sparse row.

    An unused slot has the value zero.
    """

    dense: Array  # (n, d)
    columns: Array  # (n, s) integers
    values: Array  # (n, s)
    dense_at: tuple[int, ...] = field(metadata={"static": True})
    width: int = field(metadata={"static": True})

    @property
    def _at(self) -> np.ndarray:
        return np.array(self.dense_at, np.int32)

    def predict(self, coefficients: Array) -> Array:
        picked = coefficients.at[self.columns].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return matmul(self.dense, coefficients[self._at]) + (_by_row(self.values, picked) * picked).sum(1)

    def _scatter(self, slopes: Array) -> Array:
        spread = slopes[:, None]
        total = jnp.zeros((self.width, *slopes.shape[1:]), slopes.dtype)
        return _add_at(total, self.columns, _by_row(self.values, spread) * spread)

    def pull(self, slopes: Array) -> Array:
        return self._scatter(slopes).at[self._at].add(Dense(self.dense).pull(slopes))

    def diagonal(self, weights: Array) -> Array:
        return Indexed(self.dense**2, self.columns, self.values**2, self.dense_at, self.width).pull(weights)

    def gram(self, weights: Array) -> Array:
        slots, weighted = self.columns.shape[1], self.values * weights[:, None]

        # Pairing each slot with the next half of the slots, cyclically, meets every pair once.
        def add_pairs(shift: Array, half: Array) -> Array:
            share = jnp.where((shift == 0) | (2 * shift == slots), 0.5, 1).astype(half.dtype)
            cells = self.columns * self.width + jnp.roll(self.columns, shift, 1)
            return _add_at(half, cells, share * weighted * jnp.roll(self.values, shift, 1))

        half = lax.fori_loop(0, slots // 2 + 1, add_pairs, jnp.zeros(self.width**2, weights.dtype))
        crossed = self._scatter(self.dense * weights[:, None])
        crossed = crossed.at[self._at].add(Dense(self.dense).gram(weights) / 2)
        half = half.reshape(self.width, self.width).at[:, self._at].add(crossed)
        return half + half.T

    def grams(self, weights: Array) -> Array:
        return lax.map(self.gram, weights.T)


def _add_at(total: Array, index: Array, amounts: Array) -> Array:
    return total.at[index].add(amounts, mode="promise_in_bounds", wrap_negative_indices=False)


Design = Dense | Indexed


def information(design: Design, curvature: Array) -> Array:
    """X' W X. For a vector family it is (p k, p k), from the k (k + 1) / 2 distinct entries of W."""
    if curvature.ndim == 1:
        return design.gram(curvature)
    first, second, position = _triangle(curvature.shape[1])
    size = design.width * curvature.shape[1]
    return design.grams(curvature[:, first, second])[position].transpose(2, 0, 3, 1).reshape(size, size)


def information_diagonal(design: Design, curvature: Array) -> Array:
    """The diagonal of `information`, for designs too wide for the rest."""
    weights = curvature if curvature.ndim == 1 else jnp.diagonal(curvature, axis1=1, axis2=2)
    return design.diagonal(weights).ravel()
