"""Designs: X b, X' r and X' W X for one block of rows. A dense one works in NumPy as well as in JAX.

Coefficients are (p,), or (p, k) for a vector family or for k models. A row's curvature is a number or a (k, k) matrix.
X' W X is the symmetric part of what `gram` returns: mirroring a large matrix is left until all blocks are added.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from glmjax.runtime.arrays import Values, expand, matmul, namespace
from glmjax.runtime.linalg import solve_damped
from glmjax.runtime.sizes import COLUMN_PRODUCTS, TILE_ROWS

_FEWEST_GRAMS = 6  # that repay forming the products of pairs of columns
_CONSTANT_ULPS = 64  # a column is constant if its standard deviation is this few roundings of its mean
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Design:
    """What the solver and the diagnostics ask of a design. Sums and extremes over its rows go through it too."""

    width: int

    def predict(self, coefficients: Values) -> Values:
        """X b."""
        raise NotImplementedError

    def predict_parts(self, coefficients: Values) -> tuple[Values, Values]:
        """X b as two terms: that of the first column, which is usually the intercept, and that of the others."""
        return np.zeros((), coefficients.dtype), self.predict(coefficients)

    def rmatvec(self, values: Values) -> Values:
        """X' r."""
        raise NotImplementedError

    def gram(self, weights: Values) -> Values:
        """X' W X."""
        raise NotImplementedError

    def grams(self, weights: Values) -> Values:
        """One Gram matrix for each column of `weights`, along the first axis."""
        if namespace(weights) is np:
            return np.stack([self.gram(column) for column in weights.T])
        return lax.map(self.gram, weights.T)

    def diagonal(self, weights: Values) -> Values:
        """The diagonal of X' W X."""
        raise NotImplementedError

    def project(self, target: Values) -> Values:
        """The coefficients whose linear predictor is nearest to `target`."""
        ones = namespace(target).ones(len(target), target.dtype)
        return solve_damped(self.gram(ones), self.rmatvec(target))

    def scales(self, weights: Values) -> Values:
        """Each column's weighted standard deviation, or 1 if it is constant."""
        raise NotImplementedError

    def sum(self, values: Values) -> Values:
        """The sum over the rows."""
        return values.sum(0)

    def min(self, values: Values) -> Values:
        """The least value among the rows."""
        return values.min(0)


@cache
def _triangle(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs i <= j, and for each cell of the square the position of its pair."""
    # JAX remembers an array in the width in which it first met it, so these must be the same with and without x64.
    first, second = np.array(np.triu_indices(size), np.int32)
    position = np.empty((size, size), np.int32)
    position[first, second] = position[second, first] = np.arange(len(first))
    return first, second, position


def _without_first(coefficients: Values) -> Values:
    is_later = expand(np.arange(len(coefficients)) > 0, coefficients)
    return namespace(coefficients).where(is_later, coefficients, 0)


def _over_tiles(add: Callable[..., Array], total: Array, *arrays: Array) -> Array:
    """Fold `add(total, *tiles)` over tiles of the arrays' rows."""

    def in_tiles(rows: int, total: Array, *arrays: Array) -> Array:
        if len(arrays[0]) <= 2 * rows:
            return add(total, *arrays)
        padding = (0, -len(arrays[0]) % rows)
        count = -(-len(arrays[0]) // rows)
        tiles = [jnp.pad(a, [padding] + [(0, 0)] * (a.ndim - 1)).reshape(count, rows, *a.shape[1:]) for a in arrays]
        return lax.scan(lambda total, tile: (add(total, *tile), None), total, tiles)[0]

    if len(arrays[0]) <= 2 * TILE_ROWS["cpu"]:
        return add(total, *arrays)
    return lax.platform_dependent(total, *arrays, **{name: partial(in_tiles, n) for name, n in TILE_ROWS.items()})


@register_dataclass
@dataclass(frozen=True)
class Dense(Design):
    """An (n, p) array. With `ones`, a first column of ones is understood, so that the array need not be copied."""

    values: Values
    ones: bool = field(default=False, kw_only=True, metadata={"static": True})

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.values.shape[1] + self.ones

    def _with_ones(self, values: Values) -> Values:
        return namespace(values).pad(values, ((0, 0), (1, 0)), constant_values=1) if self.ones else values

    def predict(self, coefficients: Values) -> Values:
        if self.ones:
            return coefficients[0] + matmul(self.values, coefficients[1:])
        return matmul(self.values, coefficients)

    def predict_parts(self, coefficients: Values) -> tuple[Values, Values]:
        if not self.width:
            return super().predict_parts(coefficients)
        if self.ones:
            return coefficients[0], matmul(self.values, coefficients[1:])
        first = expand(self.values[:, 0], coefficients) * coefficients[0]
        return first, self.predict(_without_first(coefficients))

    def rmatvec(self, values: Values) -> Values:
        product = matmul(values.T, self.values).T
        if not self.ones:
            return product
        return namespace(product).concatenate([values.sum(0, keepdims=True), product])

    def diagonal(self, weights: Values) -> Values:
        return Dense(self.values**2, ones=self.ones).rmatvec(weights)

    def gram(self, weights: Values) -> Values:
        if namespace(self.values, weights) is np:
            values = self._with_ones(self.values)
            return (values.T * weights) @ values

        def add(total: Array, values: Array, weights: Array) -> Array:
            values = self._with_ones(values)
            # Without the barrier XLA folds the transpose into the product, and takes a kernel half as fast.
            return total + matmul(lax.optimization_barrier(values.T * weights), values)

        return _over_tiles(add, jnp.zeros((self.width, self.width), weights.dtype), self.values, weights)

    def grams(self, weights: Values) -> Values:
        count = weights.shape[1]
        if self.width > COLUMN_PRODUCTS or count < _FEWEST_GRAMS or namespace(self.values, weights) is np:
            return super().grams(weights)
        first, second, position = _triangle(self.width)

        def add(total: Array, values: Array, weights: Array) -> Array:
            columns = lax.optimization_barrier(self._with_ones(values).T)
            return total + matmul(columns[first] * columns[second], weights)

        by_pair = _over_tiles(add, jnp.zeros((len(first), count), weights.dtype), self.values, weights)
        return by_pair.T[:, position]

    def scales(self, weights: Values) -> Values:
        xp = namespace(self.values, weights)
        values = self._with_ones(self.values)
        shares = weights / weights.sum()
        means = matmul(shares, values)
        variances = matmul(shares, (values - means) ** 2)
        rounding = _CONSTANT_ULPS * np.finfo(values.dtype).eps * means
        return xp.sqrt(xp.where(variances > rounding**2, variances, 1))


@register_dataclass
@dataclass(frozen=True)
class Shared(Dense):
    """A dense design that many models share. All their Hessians are one product, with its pairs of columns."""

    products: Values

    @staticmethod
    def of(values: Values) -> "Shared":
        first, second, _ = _triangle(values.shape[1])
        return Shared(values, values[:, first] * values[:, second])

    def predict(self, coefficients: Values) -> Values:
        # In this order `vmap` puts the models first, as they are in every other array, so none is transposed.
        return matmul(coefficients, self.values.T) if coefficients.ndim == 1 else super().predict(coefficients)

    def gram(self, weights: Values) -> Values:
        return matmul(weights.T, self.products).T[_triangle(self.width)[2]]

    def grams(self, weights: Values) -> Values:
        return matmul(weights.T, self.products)[:, _triangle(self.width)[2]]


@register_dataclass
@dataclass(frozen=True)
class Extended(Design):
    """A design with one more column, last. Under `vmap` over that column, the others are not copied."""

    others: Dense
    column: Array

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.others.width + 1

    def predict(self, coefficients: Array) -> Array:
        shared = self.others.predict(coefficients[:-1])
        return shared + expand(self.column, shared) * coefficients[-1]

    def rmatvec(self, values: Array) -> Array:
        return jnp.append(self.others.rmatvec(values), (self.column * values).sum())

    def diagonal(self, weights: Array) -> Array:
        return jnp.append(self.others.diagonal(weights), (self.column**2 * weights).sum())

    def gram(self, weights: Array) -> Array:
        last = self.rmatvec(self.column * weights)
        return jnp.vstack([jnp.column_stack([self.others.gram(weights), last[:-1]]), last])


@register_dataclass
@dataclass(frozen=True)
class Indexed(Design):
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
        entries = (expand(self.values, picked) * picked).swapaxes(1, -1)
        # On a CPU a product with ones sums a short axis faster than `sum` does.
        coded = matmul(entries, jnp.ones(self.columns.shape[1], entries.dtype))
        return matmul(self.dense, coefficients[self._at]) + coded

    def predict_parts(self, coefficients: Array) -> tuple[Array, Array]:
        if self.dense_at[:1] != (0,):
            return super().predict_parts(coefficients)
        return self.dense[:, 0] * coefficients[0], self.predict(_without_first(coefficients))

    def _scatter(self, slopes: Array) -> Array:
        total = jnp.zeros((self.width, *slopes.shape[1:]), slopes.dtype)
        by_slot = slopes[:, None]
        return _add_at(total, self.columns, expand(self.values, by_slot) * by_slot)

    def rmatvec(self, values: Array) -> Array:
        return self._scatter(values).at[self._at].add(Dense(self.dense).rmatvec(values))

    def diagonal(self, weights: Array) -> Array:
        return Indexed(self.dense**2, self.columns, self.values**2, self.dense_at, self.width).rmatvec(weights)

    def gram(self, weights: Array) -> Array:
        slots = self.columns.shape[1]
        columns = self.columns.T
        values = self.values.T

        # Pairing each slot with the next half of the slots, cyclically, meets every pair once.
        def add_pairs(shift: Array, total: Array) -> Array:
            share = jnp.where((shift == 0) | (2 * shift == slots), 1, 2).astype(total.dtype)
            cells = columns * self.width + jnp.roll(columns, shift, 0)
            return _add_at(total, cells, share * weights * values * jnp.roll(values, shift, 0))

        total = lax.fori_loop(0, slots // 2 + 1, add_pairs, jnp.zeros(self.width**2, weights.dtype))
        crossed = 2 * self._scatter(self.dense * weights[:, None])
        crossed = crossed.at[self._at].add(Dense(self.dense).gram(weights))
        return total.reshape(self.width, self.width).at[self._at].add(crossed.T)


def _add_at(total: Array, index: Array, amounts: Array) -> Array:
    return total.at[index].add(amounts, **_IN_BOUNDS)


Stored = Dense | Indexed  # the designs that hold their own values


def block_gram(design: Design, curvature: Values) -> Values:
    """A vector family's X' W X. It is (p k, p k), from the k (k + 1) / 2 distinct entries of each row's W."""
    first, second, position = _triangle(curvature.shape[1])
    size = design.width * curvature.shape[1]
    return design.grams(curvature[:, first, second])[position].transpose(2, 0, 3, 1).reshape(size, size)
