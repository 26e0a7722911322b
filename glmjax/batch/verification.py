"""Checks a user's family at each model's extreme fitted values, as a single fit does."""

import numpy as np

from glmjax.api.single import estimate_problem
from glmjax.batch import statistics
from glmjax.batch.diagnose import _problem
from glmjax.batch.engine import Engine, take
from glmjax.batch.outcome import Outcome
from glmjax.solver.status import Status

_SHAPES_TRIED = 16  # where models have their own shape values, this many stand for a set of them
_MOST_REFUSED = 100  # past this the fault is the family's, and not that of a few models


def refuse_unverified(engine: Engine, outcome: Outcome) -> None:
    """Mark INVALID the models at whose fitted values A's derivatives cannot be trusted.

    Raises:
        FamilyError: If that is all of them, or a great many, or if the data do not settle the branch of A.
    """
    family, models = engine.likelihood.family, np.flatnonzero(outcome.status == Status.CONVERGED)
    if family.facts.stable and family.facts.domain is not None:
        return
    from glmjax.exponential.stabilise import refuse_rival_branches, verify

    refuse_rival_branches(family)
    if family.facts.stable or not len(models):
        return
    etas = engine.measure(statistics.eta_spread, models, outcome.at(models))
    etas = etas if family.is_vector else etas[..., 0]

    def verify_all(rows: np.ndarray) -> None:
        if not outcome.shape:
            verify(family, etas[rows].reshape(-1, *etas.shape[2:]))
            return
        for row in np.unique(rows[np.linspace(0, len(rows) - 1, _SHAPES_TRIED).astype(int)]):
            verify(family(**take(outcome.shape, models[row])).prepared(engine.branch), etas[row])

    def passes(rows: np.ndarray) -> bool:
        try:
            verify_all(rows)
        except ValueError:
            return False
        return True

    # In order of size, a set's ends are its extremes, and halving it soon isolates the models at fault.
    pending, refused = [np.argsort(abs(etas).reshape(len(etas), -1).max(1))], 0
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
            estimate_problem(_problem(engine, model, {name: float(v[model]) for name, v in outcome.shape.items()}))
        except ValueError as error:
            outcome.status[model] = Status.INVALID
            outcome.refusals[model] = str(error)
            refused += 1
            if refused == len(models) or refused > _MOST_REFUSED:
                raise
