"""The forms that the information X' W X can take. A form says how to sum it, and what the solver keeps of it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jax.tree_util import register_static

from glmjax.runtime import linalg
from glmjax.runtime.arrays import Values, diagonal, expand, matmul, namespace
from glmjax.solver.block import Block
from glmjax.solver.gram import Gram

_START_RTOL = 1e-10  # of conjugate gradients


@dataclass(frozen=True, kw_only=True)
class Form:
    """A form of the information. Its `metric` is what `factor` makes of it: for most, a root R of its inverse.

    Attributes:
        is_factorised: Whether `factor` notices an indefinite matrix, and R R' is the covariance at the optimum.
        is_matrix: Whether the entries off the diagonal are formed.
        comes_symmetric: Whether the design's Gram matrices are known to need no mirroring.
    """

    is_factorised: ClassVar[bool] = False
    is_matrix: ClassVar[bool] = True
    comes_symmetric: bool = False

    def sum(self, block: Block, curvature: Values) -> Values:
        """One block's information, from its rows' weighted curvatures."""
        return block.gram(curvature)

    def unknown(self, params: Values) -> Values:
        """A metric of NaN, for the state before the first evaluation."""
        return namespace(params).full((len(params), *params.shape), np.nan, params.dtype)

    def restrict(self, information: Values, free: Values | None) -> Values:
        """The symmetric part, with the identity in the place of coefficients that the model does not have."""
        if not self.comes_symmetric:
            information = (information + information.swapaxes(0, 1)) / 2
        if free is None or (namespace(free) is np and free.all()):
            return information
        both_free = expand(free[:, None] & free, information)
        return namespace(information).where(both_free, information, linalg.identity_like(information))

    def add_diagonal(self, information: Values, entries: Values) -> Values:
        return linalg.add_diagonal(information, entries)

    def factor(self, information: Values) -> tuple[Values, Values]:
        """The metric, and whether it is usable."""
        raise NotImplementedError

    def whiten(self, metric: Values, gradient: Values) -> Values:
        """R' g: a gradient in the coordinates where the information is the identity."""
        return linalg.transposed_times(metric, gradient)

    def unwhiten(self, metric: Values, step: Values) -> Values:
        """R u: a step in those coordinates, back in the original ones."""
        return linalg.times(metric, step)

    def root_diagonal(self, metric: Values) -> Values:
        """The diagonal of R: each coefficient's standard error, were the later ones known."""
        return diagonal(metric)

    def deviations(self, metric: Values, free: Values, draws: Values) -> Values:
        """R Z for the columns Z of `draws`: changes in the free coefficients of about one standard error."""
        return free[:, None] * self.root_diagonal(metric)[:, None] * draws

    def solve(self, block: Block, curvature: Values, free: Values | None, right: Values) -> Values:
        """Solve X' W X b = `right` for the free coefficients, well enough for a start."""
        return linalg.solve_damped(self.restrict(block.gram(curvature), free), right)


@register_static
@dataclass(frozen=True)
class Cholesky(Form):
    """A dense matrix, kept as its inverse Cholesky factor."""

    is_factorised = True

    def factor(self, information: Values) -> tuple[Values, Values]:
        return linalg.inverse_root(information)

    def deviations(self, metric: Values, free: Values, draws: Values) -> Values:
        return matmul(metric * free, draws)


@register_static
@dataclass(frozen=True)
class Unfactorised(Form):
    """A dense matrix, kept as it is. Under a sparse penalty it may be singular."""

    def factor(self, information: Values) -> tuple[Values, Values]:
        return information, namespace(information).isfinite(information).all()

    def root_diagonal(self, metric: Values) -> Values:
        return linalg.inverse_sqrt(diagonal(metric))


@register_static
@dataclass(frozen=True)
class Diagonal(Form):
    """Only the diagonal, for more coefficients than a matrix could hold. It preconditions a first-order method."""

    is_matrix = False

    def sum(self, block: Block, curvature: Values) -> Values:
        variances = curvature.diagonal(axis1=1, axis2=2) if block.is_vector else curvature
        return block.flat(block.design.diagonal(variances))

    def unknown(self, params: Values) -> Values:
        return namespace(params).full_like(params, np.nan)

    def restrict(self, information: Values, free: Values | None) -> Values:
        return information if free is None else namespace(information).where(free, information, 1)

    def add_diagonal(self, information: Values, entries: Values) -> Values:
        return information + entries

    def factor(self, information: Values) -> tuple[Values, Values]:
        is_usable = (information > 0) & namespace(information).isfinite(information)
        return linalg.inverse_sqrt(information), is_usable.all()

    def whiten(self, metric: Values, gradient: Values) -> Values:
        return metric * gradient

    def unwhiten(self, metric: Values, step: Values) -> Values:
        return metric * step

    def root_diagonal(self, metric: Values) -> Values:
        return metric

    def solve(self, block: Block, curvature: Values, free: Values | None, right: Values) -> Values:
        """On the host only."""
        free = np.ones(len(right), bool) if free is None else free
        return Gram(block.design, curvature, block.by_column(free)).solve(right.astype(float), rtol=_START_RTOL).values
