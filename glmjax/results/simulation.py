"""Each fitted row as a distribution: draws from it, and where the observed response falls in it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmjax.core.model import Model
from glmjax.fitting.rowwise import rowwise
from glmjax.inputs.response import baseline_position
from glmjax.results.training import Training

_FAR = 700.0  # stands for the infinite eta of a separated row


def _distributions(training: Training, scale: float) -> tuple[np.ndarray, dict[str, Any]]:
    """Each row's eta, and its dispersion or trials."""
    data, family, facts = training.data, training.model.family, training.model.family.facts
    eta = np.nan_to_num(rowwise(Model.eta, training.model, training.found.predictor), posinf=_FAR, neginf=-_FAR)
    sizes = {"trials": data.trials} if facts.trials or facts.categorical else {}
    if family.dispersion:
        return eta, sizes | {"dispersion": scale / data.prior}
    if (data.prior == 1).all():
        return eta, sizes
    if facts.trials and (data.trials == 1).all():
        return eta, {"trials": data.prior}  # as in R, the weight of a proportion is its number of trials
    raise ValueError(
        f"With `weights`, the rows of a {family.name} fit have no distribution. "
        "Use freq_weights for repeated rows, and exposure or trials for totals."
    )


def simulate(training: Training, scale: float, seed: int) -> Any:
    labels, data, family = training.study.labels, training.data, training.model.family
    eta, sizes = _distributions(training, scale)
    draws, index = family.sample(seed, eta, **sizes), training.index
    names = labels.components if family.facts.statistic is None else None
    if family.facts.categorical and labels.classes is not None:
        names = labels.classes
        draws = np.insert(draws, baseline_position(family, names), data.trials - draws.sum(1), axis=1)
        if training.study.source.response.ndim == 1:
            draws = pd.Index(names, tupleize_cols=False).to_numpy()[draws.argmax(1)]
    elif sizes.get("trials") is data.prior:
        draws = draws / data.prior
    elif labels.classes is not None and (data.trials == 1).all():
        draws = np.array(labels.classes)[draws.astype(int)]
    if index is None:
        return draws
    return pd.Series(draws, index, name=labels.response_name) if draws.ndim == 1 else pd.DataFrame(draws, index, names)


def quantile_residuals(training: Training, scale: float, seed: int) -> np.ndarray:
    data, (eta, sizes) = training.data, _distributions(training, scale)
    y = (data.y * data.prior).round(6) if sizes.get("trials") is data.prior else data.y
    below, upto = training.model.family.cdf_bounds(y, eta, **sizes)
    # The spawn key keeps these draws apart from data that the caller made with the same seed.
    shares = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,))).random(len(y))
    return special.ndtri(np.clip(below + shares * (upto - below), np.finfo(float).tiny, 1 - np.finfo(float).epsneg))
