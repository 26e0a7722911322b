"""From a batch's arrays to what the solver takes: for one model under `vmap`, or for a chunk of them on the host."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from glmjax.designs.kernels import Dense, Shared
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.shape_score import DISPERSION
from glmjax.fitting.shape_search import Shapes
from glmjax.runtime.arrays import Values, expand, matmul, namespace
from glmjax.solver.block import Block
from glmjax.solver.methods import Method
from glmjax.solver.objective import Objective, Term
from glmjax.solver.observations import Observations, RowArrays, observe, penalise, without_gaps
from glmjax.solver.row import with_shapes
from glmjax.solver.start import towards_mean
from glmjax.solver.state import Limits

_NOT_FINITE = 1 / np.pi  # stands for such a value in a checksum; unlike any that data would have


@dataclass(frozen=True)
class Recipe:
    """The part of a batch's settings that changes the compiled program."""

    method: Method
    keeps_domain: bool  # whether the family's domain stays as it is when its shapes change


class Common(NamedTuple):
    """What all the models have alike."""

    likelihood: Likelihood
    branch: Values | None  # a typical mean of T(y), which picks the branch of A at a model's own shapes
    rows: RowArrays
    design: Dense | None  # in the solver's coordinates, if it is shared
    gaps: Values | None  # see `without_gaps`
    transform: Values | None  # from the solver's coordinates to the user's
    free: Values
    penalty: Term
    tol: Values
    max_iter: Values


class Own(NamedTuple):
    """What each model has of its own."""

    rows: RowArrays
    X: Values | None
    shapes: Shapes
    penalty_scale: Values | None
    towards_mean: Values | None


class Setup(NamedTuple):
    """Checked rows, and what to minimise over them."""

    observations: Observations
    objective: Objective
    limits: Limits
    transform: Values | None
    own: Own

    @property
    def likelihood(self) -> Likelihood:
        return self.objective.likelihood

    @property
    def block(self) -> Block:
        return self.observations.block

    @property
    def dispersion(self) -> Values:
        """The value at which a search for the shapes holds it."""
        return self.own.shapes.get(DISPERSION, np.ones((), self.block.t.dtype))

    def to_user(self, inner: Values) -> Values:
        """Map flat coefficients, or the rows of a covariance's root, to the user's coordinates."""
        if self.transform is None:
            return inner
        by_column = inner.reshape(self.transform.shape[1], -1)
        return matmul(self.transform, by_column).reshape(-1, *inner.shape[1:])


def set_up(recipe: Recipe, common: Common, own: Own, models: int = 0) -> Setup:
    """Set up one model, or on the host `models` models, which are along the last axis of `own`."""
    likelihood = common.likelihood
    shapes = {name: values for name, values in own.shapes.items() if name != DISPERSION}
    if recipe.keeps_domain:
        likelihood = with_shapes(likelihood, shapes)
    else:
        likelihood = replace(likelihood, family=likelihood.family(**shapes).prepared(common.branch))

    shared_rows = common.rows
    gaps = common.gaps
    if models:
        shared_rows, gaps = jax.tree.map(lambda values: values[:, None], (shared_rows, gaps))
    design = common.design
    if design is None:
        design, gaps = without_gaps(own.X)
    observations = observe(likelihood, design, shared_rows.updated(own.rows), gaps, models)
    if own.towards_mean is not None:
        t = towards_mean(likelihood, observations.block.t, observations.mean, own.towards_mean)
        observations = observations._replace(block=observations.block._replace(t=t))
    penalty = common.penalty if own.penalty_scale is None else common.penalty.scaled(own.penalty_scale)
    observations, penalty = penalise(observations, penalty)

    free = common.free
    if common.design is None and not penalty.ties_columns:
        # A column of zeros, such as a rare variant's, is the one kind of aliasing that needs no factorisation.
        is_used = design.diagonal(observations.block.weights) > 0
        free = free & is_used.repeat(len(free) // len(is_used))
    form = replace(recipe.method.form(len(free)), comes_symmetric=isinstance(design, Shared))
    objective = Objective(likelihood, free, penalty, form)
    can_separate = not penalty.keeps_finite and own.towards_mean is None
    limits = Limits(common.tol, common.max_iter, observations.frequency.sum(0), watch_drift=can_separate)
    return Setup(observations, objective, limits, common.transform, own)


def checksum(setup: Setup) -> Values:
    """A number that changes if a model's own inputs do. The shared ones are copies.

    It is the sum of |v| + v / 2 over the values, which tells their signs apart, with a weight for each position.
    """
    models = setup.block.weights.shape[1:]
    total = 0 * setup.limits.count
    for values in jax.tree.leaves((setup.own.rows, setup.own.X)):
        values = values.reshape(-1, *models)
        xp = namespace(values)
        # Positive terms leave a sum that can be compared to a relative tolerance.
        terms = xp.where(xp.isfinite(values), abs(values) + values / 2, _NOT_FINITE)
        total = total + (terms * expand(np.linspace(1, 2, len(values), dtype=values.dtype), terms)).sum(0)
    return total
