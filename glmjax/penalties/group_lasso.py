"""The group lasso (Yuan and Lin 2006), which keeps or drops the columns of a group together."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_dataclass

from glmjax.penalties.base import NamedColumns, Shrinkage, ShrinkageTerm, by_position
from glmjax.penalties.proximal_gradient import accelerate, diagonal_bound
from glmjax.runtime.arrays import Values, choose, dot, matmul, namespace
from glmjax.runtime.linalg import add_diagonal, solve_definite

_ROUNDS = 200  # of a sweep over the groups and a Newton step
_SETTLED = 1e-8  # the last round's squared move, over that of the whole step
_ROUNDING_ULPS = 8
_DAMPING_POWER = 0.65  # of eps: with more columns than rows the Hessian is singular
_HALVINGS = 24  # of a Newton step


@dataclass(frozen=True, eq=False)
class GroupLasso(Shrinkage):
    """Add strength * sum(sqrt(p_g) * |b_g|_2) to the weighted mean loss, over groups g of p_g columns.

    A group's coefficients are all zero or all in use, in every component of a vector family. The intercept is not
    penalised.

    Args:
        strength: The size of the penalty.
        groups: A label for each column but the intercept, or a mapping from column or term names to labels. The label
            None leaves a column unpenalised. By default, and for names that a mapping leaves out, each term of a
            formula is a group, and each column of an array.
        standardize: Penalise each coefficient as if its column had unit variance. Estimates are
            reported in the columns' own units either way.

    Example:
        >>> from glmjax import fit
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [7.0, -1.0, 1.0, -7.0]
        >>> penalty = GroupLasso(2.5 / 2**0.5, groups=["a", "a"])
        >>> fit(X, y, "gaussian", penalty=penalty).params[1:].round(6).tolist()
        [1.5, 2.0]
    """

    strength: float
    groups: Sequence[Hashable] | Mapping[str, Hashable] | None = None
    standardize: bool = False

    def describe(self) -> str:
        return f"group lasso, strength {self.strength:g}"

    def unit_term(self, columns: NamedColumns) -> "GroupLassoTerm":
        # Tagged, so that a user's label cannot be taken for a term's name.
        labels: dict[int, tuple | None] = {j: ("column", j) for j in range(len(columns.names))}
        labels |= {j: ("term", name) for name, positions in columns.terms.items() for j in positions}
        if self.groups is not None:
            given = by_position(self.groups, columns, "groups")
            labels |= {j: None if _is_missing(label) else ("given", label) for j, label in given.items()}
        if columns.has_intercept:
            labels[0] = None
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels.values()))}
        group = np.array([numbers[label] for label in labels.values()], np.int32)
        is_penalised = np.array([label is not None for label in labels.values()])
        factors = is_penalised * np.sqrt(np.bincount(group)[group])
        return GroupLassoTerm(
            factors=factors,
            scales=np.ones_like(factors),
            standardize=bool(self.standardize),
            group=group,
            count=len(numbers),
        )


def _is_missing(label: Hashable) -> bool:
    return label is None or (isinstance(label, float) and np.isnan(label))


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class GroupLassoTerm(ShrinkageTerm):
    group: Values  # each column's, from 0 to `count`
    count: int = field(metadata={"static": True})

    def _groups(self, params: Values) -> "_Groups":
        member = self.for_coefficients(self.group, params)
        weights = self.strength * self.for_coefficients(self.factors, params)
        return _Groups(member, weights, self.count)

    def value(self, params: Values) -> Values:
        groups = self._groups(params)
        scaled = self.for_coefficients(self.scales, params) * params
        # Each coefficient carries its share of its group's norm.
        return dot(groups.weights, scaled * groups.unit(scaled))

    def active(self, params: Values) -> Values:
        groups = self._groups(params)
        return (groups.total(params**2) > 0) | (groups.weights == 0)

    def entry_strengths(self, gradient: Values) -> Values:
        groups = self._groups(gradient)
        norms = groups.norm(gradient / self.for_coefficients(self.scales, gradient))
        ratios = np.divide(norms, groups.weights, out=np.zeros(len(norms)), where=groups.weights > 0)
        return self.by_column(ratios)[:, 0]

    def proximal_step(self, hessian: Values, gradient: Values, params: Values) -> Values:
        scales = self.for_coefficients(self.scales, params)
        model = _Quadratic(
            hessian / jnp.outer(scales, scales), gradient / scales, params * scales, self._groups(params)
        )
        step = _minimise(model)
        return jnp.where(model.params + step == 0, -params, step / scales)


class _Groups(NamedTuple):
    """Figures of groups, given and returned with an entry for each flat coefficient."""

    member: Values
    weights: Values
    number: int

    def total(self, values: Values) -> Values:
        if namespace(values, self.member) is np:
            return np.bincount(self.member, values, self.number).astype(values.dtype)[self.member]
        return jax.ops.segment_sum(values, self.member, self.number)[self.member]

    def norm(self, values: Values) -> Values:
        """The Euclidean norm, with a derivative of zero at the origin."""
        squares = self.total(values**2)
        xp = namespace(squares)
        return xp.where(squares > 0, xp.sqrt(xp.where(squares > 0, squares, 1)), 0)

    def unit(self, values: Values) -> Values:
        """The values over their norm, or zero."""
        norms = self.norm(values)
        return values / namespace(norms).where(norms > 0, norms, 1)


class _Quadratic(NamedTuple):
    """g'd + d'Hd / 2 + sum(w_g |params_g + d_g|), as a function of the step d."""

    hessian: Array
    gradient: Array
    params: Array
    groups: _Groups

    def slope(self, step: Array) -> Array:
        return self.gradient + matmul(self.hessian, step)

    def change(self, step: Array, move: Array) -> Array:
        """The value at `step + move` less that at `step`. A difference of norms is taken without cancellation."""
        before = self.params + step
        norms = self.groups.norm(before + move) + self.groups.norm(before)
        norm_changes = (2 * before + move) * move / jnp.where(norms > 0, norms, 1)
        return dot(move, self.slope(step + move / 2)) + dot(self.groups.weights, norm_changes)


def _minimise(model: _Quadratic) -> Array:
    """A first-order method finds the groups in use, and Newton's method their coefficients."""
    curvature = jnp.diagonal(model.hessian)
    eps = jnp.finfo(curvature.dtype).eps
    rounding = (_ROUNDING_ULPS * eps) ** 2 * jnp.where(curvature > 0, model.gradient**2 / curvature, 0).sum()

    def one_round(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        before, _, count = carry
        swept = lax.platform_dependent(before, cpu=partial(_sweep, model), default=partial(_move_together, model))
        step = _newton(model, swept)
        is_moving = dot(curvature, (step - before) ** 2) > _SETTLED * dot(step, matmul(model.hessian, step)) + rounding
        return step, is_moving, count + 1

    start = (jnp.zeros_like(model.params), jnp.bool(True), jnp.int32(0))
    return lax.while_loop(lambda carry: carry[1] & (carry[2] < _ROUNDS), one_round, start)[0]


def _sweep(model: _Quadratic, step: Array) -> Array:
    """Visit each penalised group that is in use or should be: set it to zero, or move it along its best ray."""
    groups = model.groups

    def visit(number: Array, step: Array, slope: Array) -> tuple[Array, Array]:
        inside = groups.member == number
        weight = jnp.where(inside, groups.weights, 0).max()
        current = jnp.where(inside, model.params + step, 0)
        slope_at_zero = jnp.where(inside, slope - matmul(model.hessian, current), 0)
        steepness = jnp.linalg.norm(slope_at_zero)
        # From zero, the way down is along minus the slope. The minimum on that ray is a soft threshold.
        ray = -slope_at_zero / steepness
        restarted = jnp.where(steepness > weight, ray * (steepness - weight) / dot(ray, matmul(model.hessian, ray)), 0)
        move = restarted - current
        is_better = (steepness <= weight) | (model.change(step, move) < 0)
        moved = jnp.where(inside, restarted - model.params, step)
        return choose(is_better, (moved, slope + matmul(model.hessian, move)), (step, slope))

    slope = model.slope(step)
    in_use = groups.total((model.params + step) ** 2) > 0
    is_wanted = (groups.weights > 0) & (in_use | (groups.norm(slope) > groups.weights))
    wanted = jax.ops.segment_sum(is_wanted.astype(int), groups.member, groups.number) > 0
    order = jnp.argsort(~wanted, stable=True)
    return lax.fori_loop(0, wanted.sum(), lambda i, state: visit(order[i], *state), (step, slope))[0]


def _move_together(model: _Quadratic, step: Array) -> Array:
    """`_sweep`, for a GPU. A group's soft threshold needs one step length for all its coefficients."""
    groups = model.groups
    bound = jax.ops.segment_max(diagonal_bound(model.hessian), groups.member, groups.number)[groups.member]
    threshold = groups.weights / bound

    def descend(step: Array) -> Array:
        step = step - model.slope(step) / bound
        current = model.params + step
        return jnp.where(groups.norm(current) > threshold, step - threshold * groups.unit(current), -model.params)

    return accelerate(descend, bound, step)


def _newton(model: _Quadratic, step: Array) -> Array:
    """A Newton step in the groups in use, where w |b| has the gradient w u and the Hessian w (I - u u') / |b|."""
    groups = model.groups
    current = model.params + step
    norms = groups.norm(current)
    unit = groups.unit(current)
    active = (norms > 0) | (groups.weights == 0)
    bending = groups.weights / jnp.where(norms > 0, norms, jnp.inf)
    same_group = groups.member[:, None] == groups.member
    hessian = add_diagonal(model.hessian - same_group * jnp.outer(bending * unit, unit), bending)
    scale = jnp.diagonal(model.hessian) + bending
    damping = jnp.where(active & (scale > 0), float(jnp.finfo(step.dtype).eps) ** _DAMPING_POWER * scale, 1)
    hessian = add_diagonal(jnp.where(active[:, None] & active, hessian, 0), damping)
    direction = -solve_definite(hessian, jnp.where(active, model.slope(step) + groups.weights * unit, 0))

    # The model has no curvature along a group's own direction, so also try stopping where the first passes zero.
    approach = groups.total(unit * direction)
    room = jnp.where((groups.weights > 0) & (approach < 0), -norms / approach, jnp.inf)
    first = room.min()
    to_zero = jnp.where(room == first, -model.params, step + first * direction)
    shortened = step + (0.5 ** np.arange(_HALVINGS)).astype(step.dtype)[:, None] * direction
    candidates = jnp.vstack([step, shortened, to_zero])
    changes = jax.vmap(lambda candidate: model.change(step, candidate - step))(candidates)
    return candidates[jnp.nanargmin(changes)]
