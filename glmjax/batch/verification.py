"""Checks a user's family at each model's extreme fitted values, as a single fit does."""

import numpy as np

from glmjax.batch import statistics
from glmjax.batch.executor import BatchExecutor, take
from glmjax.batch.member import fit_member
from glmjax.batch.outcome import Outcome
from glmjax.exponential.errors import FamilyError
from glmjax.exponential.joint import JointLikelihood
from glmjax.fitting.errors import Unfittable
from glmjax.solver.status import Status

_SHAPES_TRIED = 16  # where models have their own shape values, this many stand for a set of them
_MOST_REFUSED = 100  # past this the fault is the family's, and not that of a few models


def refuse_unverified(executor: BatchExecutor, outcome: Outcome) -> None:
    """Mark INVALID the models at whose fitted values A's derivatives cannot be trusted.

    Raises:
        FamilyError: If that is all of them, or a great many, or if the data do not settle the branch of A.
    """
    family = executor.likelihood.family
    models = np.flatnonzero(outcome.status == Status.CONVERGED)
    if family.facts.declares_domain:
        return
    from glmjax.exponential.stabilise import refuse_ambiguous_branch, verify

    refuse_ambiguous_branch(family)
    if family.facts.stable or not len(models):
        return
    if isinstance(executor.likelihood, JointLikelihood):
        return _verify_extremes(executor, outcome, models)
    etas = executor.map(statistics.extreme_etas, models, outcome.at(models))

    def verify_all(rows: np.ndarray) -> None:
        if not outcome.shapes:
            verify(family, etas[rows].reshape(-1, *etas.shape[2:]))
            return
        for row in np.unique(rows[np.linspace(0, len(rows) - 1, _SHAPES_TRIED).astype(int)]):
            verify(family(**take(outcome.shapes, models[row])).prepared(executor.branch), etas[row])

    def passes(rows: np.ndarray) -> bool:
        try:
            verify_all(rows)
        except FamilyError:
            return False
        return True

    # In order of size, a set's ends are its extremes, and halving it soon isolates the models at fault.
    pending = [np.argsort(abs(etas).reshape(len(etas), -1).max(1))]
    refused = 0
    while pending:
        rows = pending.pop()
        if passes(rows):
            continue
        if len(rows) > 1:
            pending += np.array_split(rows, 2)
            continue
        # The single fit has the standard errors, by which it judges whether the error can matter.
        model = models[rows[0]]
        try:
            fit_member(executor, model, take(outcome.shapes, model))
        except (Unfittable, FamilyError) as error:
            outcome.refuse(model, error)
            refused += 1
            if refused == len(models) or refused > _MOST_REFUSED:
                raise


def _verify_extremes(executor: BatchExecutor, outcome: Outcome, models: np.ndarray) -> None:
    """A joint model's A differs from row to row, so the models with the extreme coefficients stand for the others."""
    inner = outcome.inner[models]
    extremes = np.unique([inner.argmin(0), inner.argmax(0)])
    for model in models[extremes[:: -(-len(extremes) // _SHAPES_TRIED)]]:
        fit_member(executor, model, take(outcome.shapes, model))
