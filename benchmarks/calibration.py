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

GROUP = np.repeat([0.0, 1.0], 6)
NULLS, EFFECTS = 10_000, 2_000
LEVELS = {0.05: 0.06, 0.001: 0.0025}  # each threshold, and the most false positives allowed at it
POWER_SHARE = 0.9

EDGER = """
if (!suppressMessages(requireNamespace("edgeR", quietly = TRUE))) quit(status = 3)
folder <- commandArgs(TRUE)[1]
offset <- readBin(file.path(folder, "offset"), "double", 12)
counts <- matrix(readBin(file.path(folder, "counts"), "double", 1e7), ncol = 12)
design <- cbind(1, rep(0:1, each = 6))
genes <- edgeR::estimateDisp(edgeR::DGEList(counts, lib.size = 1e6 * exp(offset)), design, tagwise = FALSE)
tested <- edgeR::glmQLFTest(edgeR::glmQLFit(genes, design), coef = 2)
writeBin(tested$table$PValue, file.path(folder, "p"))
"""


class Scenario(NamedTuple):
    """How means are drawn, and alphas given the means."""

    means: Callable[[np.random.Generator, int], np.ndarray]
    alphas: Callable[[np.random.Generator, np.ndarray], np.ndarray]


def log_uniform(low: float, high: float) -> Callable[[np.random.Generator, int], np.ndarray]:
    return lambda rng, count: np.exp(rng.uniform(np.log(low), np.log(high), count))


SCENARIOS = {
    "trended": Scenario(
        lambda rng, count: rng.lognormal(4, 2, count),
        lambda rng, mean: (0.05 + 1 / mean**0.5) * rng.lognormal(0, 0.4, len(mean)),
    ),
    "scattered": Scenario(log_uniform(1, 1000), lambda rng, mean: log_uniform(0.01, 1)(rng, len(mean))),
    "low counts": Scenario(log_uniform(0.2, 20), lambda rng, mean: rng.lognormal(np.log(0.3), 0.7, len(mean))),
    "near Poisson": Scenario(log_uniform(0.5, 5000), lambda rng, mean: rng.lognormal(np.log(0.01), 1, len(mean))),
    "overdispersed": Scenario(log_uniform(5, 5000), lambda rng, mean: rng.lognormal(np.log(0.8), 0.5, len(mean))),
    "one alpha": Scenario(log_uniform(0.5, 2000), lambda rng, mean: np.full(len(mean), 0.2)),
}


def simulate(scenario: Scenario, seed: int, nulls: int = NULLS, effects: int = EFFECTS) -> tuple[np.ndarray, ...]:
    """Counts with the null responses first, and the logs of the library sizes. Effects are 1.5 to 6 fold."""
    rng, count = np.random.default_rng(seed), nulls + effects
    offset, mean = rng.normal(0, 0.3, len(GROUP)), scenario.means(rng, count)
    alpha = scenario.alphas(rng, mean)
    effect = np.r_[np.zeros(nulls), rng.choice([-1, 1], effects) * np.log(log_uniform(1.5, 6)(rng, effects))]
    expected = mean * np.exp(offset[:, None] + np.outer(GROUP - 0.5, effect))
    return 1.0 * rng.poisson(expected * rng.gamma(1 / alpha, alpha, expected.shape)), offset


def glmjax_p_values(counts: np.ndarray, offset: np.ndarray) -> np.ndarray:
    import glmjax as gj

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)  # groups of zeros, and alphas of zero
        return gj.fit_many(GROUP, counts, "negative_binomial", offset=offset).test(1)["p_value"].to_numpy()


def edger_p_values(counts: np.ndarray, offset: np.ndarray) -> np.ndarray | None:
    """None without R or edgeR."""
    if shutil.which("Rscript") is None:
        return None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        counts.tofile(folder / "counts")
        offset.tofile(folder / "offset")
        (folder / "test.R").write_text(EDGER)
        run = subprocess.run(["Rscript", folder / "test.R", folder], check=False)
        if run.returncode == 3:
            return None
        run.check_returncode()
        return np.fromfile(folder / "p")


def rates(p_values: np.ndarray, nulls: int = NULLS) -> np.ndarray:
    """The false-positive rate at each level, then the power at the last. A missing p-value rejects nothing."""
    return np.array([*(np.mean(p_values[:nulls] < level) for level in LEVELS), np.mean(p_values[nulls:] < min(LEVELS))])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="data sets for each scenario")
    parser.add_argument("--only", choices=SCENARIOS, help="one scenario")
    args, met = parser.parse_args(), True
    print("| Scenario | Seed | Under 0.05 | edgeR | Under 0.001 | edgeR | Power at 0.001 | edgeR | Targets |")
    print("|---" * 9 + "|")
    for name in [args.only] if args.only else SCENARIOS:
        for seed in range(args.seeds):
            data = simulate(SCENARIOS[name], seed)
            ours, peer = rates(glmjax_p_values(*data)), edger_p_values(*data)
            theirs = np.full(3, np.nan) if peer is None else rates(peer)
            good = (ours[:2] <= list(LEVELS.values())).all() and not ours[2] < POWER_SHARE * theirs[2]
            cells = ["-" if np.isnan(rate) else f"{rate:.2%}" for rate in np.column_stack([ours, theirs]).ravel()]
            print("|", " | ".join([name, str(seed), *cells, "met" if good else "missed"]), "|", flush=True)
            met = met and bool(good)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
