"""How often a scan rejects rare null variants when cases are few. Fails if that is over 0.15% at the level 0.1%."""

import sys

import numpy as np
from scipy import special

import glmjax as gj

PEOPLE = 10_000
VARIANTS = 10_000  # in each study
STUDIES = 10
LEVEL = 0.001
MOST = 0.0015


def rejected(seed: int) -> tuple[float, float]:
    """The shares of one study's p-values under the level: the scan's, and the normal approximation's."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(PEOPLE, 2))
    y = rng.random(PEOPLE) < special.expit(-4.7 + X @ [0.4, -0.2])
    frequencies = rng.uniform(0.001, 0.01, VARIANTS)
    G = np.array([(rng.random((2, VARIANTS), np.float32) < frequencies).sum(0, dtype=np.int8) for _ in y])
    table = gj.scan(gj.fit(X, y, "bernoulli"), G, estimates=False)
    return (table["p_value"] < LEVEL).mean(), (2 * special.ndtr(-abs(table["statistic"])) < LEVEL).mean()


if __name__ == "__main__":
    saddlepoint, normal = np.mean([rejected(seed) for seed in range(STUDIES)], axis=0)
    print(f"Under {LEVEL}: saddlepoint {saddlepoint:.3%}, normal {normal:.3%}")
    sys.exit(int(saddlepoint > MOST))
