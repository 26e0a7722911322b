"""The level and power of the batch's default negative binomial test, beside edgeR's quasi-likelihood F test.

Run `python -m benchmarks.calibration`. It exits with 1 if a target is missed.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

LEVELS = {0.05: 0.06, 0.001: 0.0025}  # each threshold, and the most false positives allowed at it
POWER_SHARE = 0.9
FIRST_SEED = 200  # the test's constants were chosen on lower seeds, so those say nothing of its calibration
SMALL_BATCH = 50  # responses, too few to be moderated
OUTLIER_SPACING = 50  # one response in this many is an outlier, in the scenarios that have them

EDGER = """
if (!suppressMessages(requireNamespace("edgeR", quietly = TRUE))) quit(status = 3)
folder <- commandArgs(TRUE)[1]
read <- function(name) readBin(file.path(folder, name), "double", 1e7)
group <- factor(read("group"))
counts <- matrix(read("counts"), ncol = length(group))
design <- model.matrix(~ 0 + group)
contrast <- c(rep(0, nlevels(group) - 2), -1, 1)
genes <- edgeR::estimateDisp(edgeR::DGEList(counts, lib.size = 1e6 * exp(read("offset"))), design, tagwise = FALSE)
tested <- edgeR::glmQLFTest(edgeR::glmQLFit(genes, design), contrast = contrast)
writeBin(tested$table$PValue, file.path(folder, "p"))
"""


class Design(NamedTuple):
    """Groups of equal size. The last two are compared."""

    groups: int
    replicates: int
    nulls: int = 10_000
    effects: int = 2_000


class Scenario(NamedTuple):
    """How means are drawn, alphas given the means, and the factors by which outliers' means vary between rows."""

    means: Callable[[np.random.Generator, int], np.ndarray]
    alphas: Callable[[np.random.Generator, np.ndarray], np.ndarray]
    outliers: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray] | None = None


class Experiment(NamedTuple):
    """Counts with a column for each response, the null ones first; the logs of the library sizes; the groups."""

    counts: np.ndarray
    offset: np.ndarray
    group: np.ndarray


def log_uniform(low: float, high: float) -> Callable[[np.random.Generator, int], np.ndarray]:
    return lambda rng, count: np.exp(rng.uniform(np.log(low), np.log(high), count))


def trended_alphas(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    return (0.05 + 1 / mean**0.5) * rng.lognormal(0, 0.4, len(mean))


def bursts(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Half of the outliers have an alpha of 60. In the others one cell in a hundred is 300 times as high."""
    gamma = rng.gamma(1 / 60, 60, shape)
    rare = np.where(rng.random(shape) < 0.01, 300, 1)
    return np.where(np.arange(shape[1]) % 2, gamma, rare)


SCENARIOS = {
    "trended": Scenario(lambda rng, count: rng.lognormal(4, 2, count), trended_alphas),
    "scattered": Scenario(log_uniform(1, 1000), lambda rng, mean: log_uniform(0.01, 1)(rng, len(mean))),
    "low counts": Scenario(log_uniform(0.2, 20), lambda rng, mean: rng.lognormal(np.log(0.3), 0.7, len(mean))),
    "near Poisson": Scenario(log_uniform(0.5, 5000), lambda rng, mean: rng.lognormal(np.log(0.01), 1, len(mean))),
    "overdispersed": Scenario(log_uniform(5, 5000), lambda rng, mean: rng.lognormal(np.log(0.8), 0.5, len(mean))),
    "one alpha": Scenario(log_uniform(0.5, 2000), lambda rng, mean: np.full(len(mean), 0.2)),
    "outliers": Scenario(
        lambda rng, count: rng.lognormal(4, 2, count), trended_alphas, lambda rng, shape: rng.gamma(1 / 4, 4, shape)
    ),
    "single cells": Scenario(
        lambda rng, count: rng.lognormal(-1, 1.5, count),
        lambda rng, mean: rng.lognormal(np.log(0.5), 0.7, len(mean)),
        bursts,
    ),
}
DESIGNS = {"2 x 6": Design(2, 6), "3 x 3": Design(3, 3), "2 x 150": Design(2, 150, nulls=5_000, effects=1_000)}
CASES = [
    *((design, scenario) for design in ("2 x 6", "3 x 3") for scenario in SCENARIOS if scenario != "single cells"),
    ("2 x 150", "single cells"),
]


def simulate(design: Design, scenario: Scenario, seed: int) -> Experiment:
    """Effects are 1.5 to 6 fold, between the last two groups."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(design.groups), design.replicates)
    offset = rng.normal(0, 0.3, len(group))
    mean = scenario.means(rng, design.nulls + design.effects)
    alpha = scenario.alphas(rng, mean)
    effect = rng.choice([-1, 1], design.effects) * np.log(log_uniform(1.5, 6)(rng, design.effects))
    side = np.r_[np.zeros(design.groups - 2), -0.5, 0.5][group]
    expected = mean * np.exp(offset[:, None] + np.outer(side, np.r_[np.zeros(design.nulls), effect]))
    factors = rng.gamma(1 / alpha, alpha, expected.shape)
    if scenario.outliers is not None:
        outlying = factors[:, ::OUTLIER_SPACING]
        outlying *= scenario.outliers(rng, outlying.shape)
    return Experiment(1.0 * rng.poisson(expected * factors), offset, group)


def glmjax_p_values(data: Experiment) -> np.ndarray:
    """With two groups the hypothesis is a coefficient, and with more it is a contrast of two."""
    import glmjax as gj

    later_groups = np.arange(1, data.group.max() + 1)
    X = 1.0 * (data.group[:, None] == later_groups)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)  # groups of zeros
        fits = gj.fit_many(X, data.counts, "negative_binomial", offset=data.offset)
    if len(later_groups) == 1:
        return fits.test(1)["p_value"].to_numpy()
    return fits.test(contrast=np.r_[np.zeros(len(later_groups) - 1), -1, 1])["p_value"].to_numpy()


def small_batch_p_values(data: Experiment) -> np.ndarray:
    """The same responses, given to `fit_many` a few at a time."""
    batches = np.array_split(data.counts, data.counts.shape[1] // SMALL_BATCH, axis=1)
    return np.concatenate([glmjax_p_values(data._replace(counts=counts)) for counts in batches])


def edger_p_values(data: Experiment) -> np.ndarray | None:
    """None without R or edgeR."""
    if shutil.which("Rscript") is None:
        return None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for field, values in data._asdict().items():
            values.astype(float).tofile(folder / field)
        (folder / "test.R").write_text(EDGER)
        run = subprocess.run(["Rscript", folder / "test.R", folder], check=False)
        if run.returncode == 3:
            return None
        run.check_returncode()
        return np.fromfile(folder / "p")


def rates(p_values: np.ndarray, nulls: int) -> np.ndarray:
    """The false-positive rate at each level, then the power at the last. A missing p-value rejects nothing."""
    return np.array([*(np.mean(p_values[:nulls] < level) for level in LEVELS), np.mean(p_values[nulls:] < min(LEVELS))])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="data sets for each scenario")
    parser.add_argument("--only", choices=SCENARIOS, help="one scenario")
    parser.add_argument("--small", action="store_true", help=f"in batches of {SMALL_BATCH}, without edgeR")
    args = parser.parse_args()
    print(
        "| Samples | Scenario | Seed | Under 0.05 | edgeR | Under 0.001 | edgeR | Power at 0.001 | edgeR "
        "| Least null p | edgeR | Targets |"
    )
    print("|---" * 12 + "|")
    all_met = True
    for samples, scenario in CASES:
        if args.only not in (None, scenario):
            continue
        design = DESIGNS[samples]
        for seed in range(FIRST_SEED, FIRST_SEED + args.seeds):
            data = simulate(design, SCENARIOS[scenario], seed)
            ours = small_batch_p_values(data) if args.small else glmjax_p_values(data)
            theirs = None if args.small else edger_p_values(data)
            our_rates = rates(ours, design.nulls)
            their_rates = np.full(3, np.nan) if theirs is None else rates(theirs, design.nulls)
            met = (our_rates[:2] <= list(LEVELS.values())).all() and not our_rates[2] < POWER_SHARE * their_rates[2]
            pairs = np.column_stack([our_rates, their_rates]).ravel()
            cells = ["-" if np.isnan(rate) else f"{rate:.2%}" for rate in pairs]
            least = ["-" if p is None else f"{np.nanmin(p[: design.nulls]):.0e}" for p in (ours, theirs)]
            row = [samples, scenario, str(seed), *cells, *least, "met" if met else "missed"]
            print("|", " | ".join(row), "|", flush=True)
            all_met = all_met and bool(met)
    return int(not all_met)


if __name__ == "__main__":
    sys.exit(main())
