"""Designs: X b, X' r and X' W X for one block of rows.

Coefficients are (p,), or (p, k) for a vector family. A row's curvature is then a number or a (k, k) matrix.
X' W X is the symmetric part of what `gram` returns: mirroring a large matrix is left until all blocks are added.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from glmjax.solver.linalg import matmul

# Rows multiplied at once: on a CPU they should stay in cache, and an accelerator wants few large products.
_SLAB_ROWS = {"cpu": 512, "default": 2**16}
_PRODUCT_LIMIT = 128  # columns up to which all their pairwise products are worth forming
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def _triangle(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs i <= j, and for each cell of the square the position of its pair."""
    first, second = np.triu_indices(size)
    position = np.empty((size, size), np.int32)
    position[first, second] = position[second, first] = np.arange(len(first))
    return first, second, position


def _by_row(values: Array, like: Array) -> Array:
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def _without_first(coefficients: Array) -> Array:
    return jnp.where(np.arange(len(coefficients)) > 0, coefficients, 0)


def _over_slabs(add: Callable[..., Array], total: Array, *arrays: Array) -> Array:
    """Fold `add(total, *slabs)` over slabs of the arrays' rows."""

    def in_slabs(rows: int, total: Array, *arrays: Array) -> Array:
        if len(arrays[0]) <= 2 * rows:
            return add(total, *arrays)
        padding, count = (0, -len(arrays[0]) % rows), -(-len(arrays[0]) // rows)
        slabs = [jnp.pad(a, [padding] + [(0, 0)] * (a.ndim - 1)).reshape(count, rows, *a.shape[1:]) for a in arrays]
        return lax.scan(lambda total, slab: (add(total, *slab), None), total, slabs)[0]

    if len(arrays[0]) <= 2 * _SLAB_ROWS["cpu"]:
        return add(total, *arrays)
    return lax.platform_dependent(total, *arrays, **{name: partial(in_slabs, n) for name, n in _SLAB_ROWS.items()})


@register_dataclass
@dataclass(frozen=True)
class Dense:
    """An (n, p) array. With `ones`, a first column of ones is understood, so that the array need not be copied."""

    values: Array
    ones: bool = field(default=False, kw_only=True, metadata={"static": True})

    @property
    def width(self) -> int:
        return self.values.shape[1] + self.ones

    def _whole(self, values: Array) -> Array:
        return jnp.pad(values, ((0, 0), (1, 0)), constant_values=1) if self.ones else values

    def predict(self, coefficients: Array) -> Array:
        if self.ones:
            return coefficients[0] + matmul(self.values, coefficients[1:])
        return matmul(self.values, coefficients)

    def predict_parts(self, coefficients: Array) -> tuple[Array, Array]:
        """X b as two terms: that of the first column, which is usually the intercept, and that of the others."""
        if self.ones:
            return coefficients[0], matmul(self.values, coefficients[1:])
        return self.values[:, 0] * coefficients[0], matmul(self.values, _without_first(coefficients))

    def rmatvec(self, slopes: Array) -> Array:
        pulled = matmul(slopes.T, self.values).T
        return jnp.concatenate([slopes.sum(0, keepdims=True), pulled]) if self.ones else pulled

    def diagonal(self, weights: Array) -> Array:
        return Dense(self.values**2, ones=self.ones).rmatvec(weights)

    def gram(self, weights: Array) -> Array:
        def add(total: Array, values: Array, weights: Array) -> Array:
            values = self._whole(values)
            # Without the barrier XLA folds the transpose into the product, and takes a kernel half as fast.
            return total + matmul(lax.optimization_barrier(values.T * weights), values)

        return _over_slabs(add, jnp.zeros((self.width, self.width), weights.dtype), self.values, weights)

    def grams(self, weights: Array) -> Array:
        """One Gram matrix for each column of `weights`, from the products of pairs of columns."""
        if self.width > _PRODUCT_LIMIT or weights.shape[1] < 6:
            return lax.map(self.gram, weights.T)
        first, second, position = _triangle(self.width)

        def add(total: Array, values: Array, weights: Array) -> Array:
            columns = lax.optimization_barrier(self._whole(values).T)
            return total + matmul(columns[first] * columns[second], weights)

        return _over_slabs(add, jnp.zeros((len(first), weights.shape[1]), weights.dtype), self.values, weights).T[
            :, position
        ]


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

    A row names a column at most once, and an unused slot has the value zero.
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
        picked = coefficients.at[self.columns].get(**_IN_BOUNDS)
        entries = (_by_row(self.values, picked) * picked).swapaxes(1, -1)
        # On a CPU a product with ones sums a short axis faster than `sum` does.
        coded = matmul(entries, jnp.ones(self.columns.shape[1], entries.dtype))
        return matmul(self.dense, coefficients[self._at]) + coded

    def predict_parts(self, coefficients: Array) -> tuple[Array, Array]:
        if self.dense_at[:1] != (0,):
            return jnp.zeros((), coefficients.dtype), self.predict(coefficients)
        return self.dense[:, 0] * coefficients[0], self.predict(_without_first(coefficients))

    def _scatter(self, slopes: Array) -> Array:
        total, spread = jnp.zeros((self.width, *slopes.shape[1:]), slopes.dtype), slopes[:, None]
        return _add_at(total, self.columns, _by_row(self.values, spread) * spread)

    def rmatvec(self, slopes: Array) -> Array:
        return self._scatter(slopes).at[self._at].add(Dense(self.dense).rmatvec(slopes))

    def diagonal(self, weights: Array) -> Array:
        return Indexed(self.dense**2, self.columns, self.values**2, self.dense_at, self.width).rmatvec(weights)

    def gram(self, weights: Array) -> Array:
        slots, columns, values = self.columns.shape[1], self.columns.T, self.values.T

        # Pairing each slot with the next half of the slots, cyclically, meets every pair once.
        def add_pairs(shift: Array, total: Array) -> Array:
            share = jnp.where((shift == 0) | (2 * shift == slots), 1, 2).astype(total.dtype)
            cells = columns * self.width + jnp.roll(columns, shift, 0)
            return _add_at(total, cells, share * weights * values * jnp.roll(values, shift, 0))

        total = lax.fori_loop(0, slots // 2 + 1, add_pairs, jnp.zeros(self.width**2, weights.dtype))
        crossed = 2 * self._scatter(self.dense * weights[:, None])
        crossed = crossed.at[self._at].add(Dense(self.dense).gram(weights))
        return total.reshape(self.width, self.width).at[self._at].add(crossed.T)

    def grams(self, weights: Array) -> Array:
        return lax.map(self.gram, weights.T)


def _add_at(total: Array, index: Array, amounts: Array) -> Array:
    return total.at[index].add(amounts, **_IN_BOUNDS)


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
