"""Seeded data. `scale` multiplies the number of rows, or of responses in a batch."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import io, sparse, special

from benchmarks.spec import Data

BLOCK_ROWS = 100_000
FACTOR_LEVELS = (10, 20, 50, 120, 300)
ALPHA = 0.2


def correlated(rng: np.random.Generator, rows: int, columns: int, rho: float = 0.7) -> np.ndarray:
    """Standard normal columns, of which i and j have correlation rho ** |i - j|."""
    position = np.arange(columns)
    root = np.linalg.cholesky(rho ** np.abs(position[:, None] - position)).T
    X = rng.standard_normal((rows, columns))
    for start in range(0, rows, BLOCK_ROWS):
        X[start : start + BLOCK_ROWS] = X[start : start + BLOCK_ROWS] @ root
    return X


def tall(scale: float, folder: Path, columns: int = 50) -> Data:
    """A dense design with counts `y` and a binary response `success`."""
    rng = np.random.default_rng(1)
    beta = rng.normal(0, 0.5 / np.sqrt(columns), columns)
    X = correlated(rng, round(1_000_000 * scale), columns)
    eta = 0.5 + X @ beta
    return {"X": X, "y": 1.0 * rng.poisson(np.exp(eta)), "success": 1.0 * rng.binomial(1, special.expit(eta))}


def factors(scale: float, folder: Path) -> Data:
    """A frame of five categorical columns with unevenly used levels, five numbers and the counts `y`."""
    rng = np.random.default_rng(2)
    rows = round(1_000_000 * scale)
    numbers = correlated(rng, rows, 5)
    eta = 0.5 + numbers @ rng.normal(0, 0.1, 5)
    frame = pd.DataFrame(numbers, columns=[f"x{j}" for j in range(5)])
    for levels in FACTOR_LEVELS:
        codes = rng.choice(levels, rows, p=rng.dirichlet(np.full(levels, 5.0)))
        eta += rng.normal(0, 0.2, levels)[codes]
        frame[f"f{levels}"] = pd.Categorical.from_codes(codes, [f"L{k:03}" for k in range(levels)])
    return {"frame": frame.assign(y=1.0 * rng.poisson(np.exp(eta)))}


def employment(scale: float, folder: Path, moving: float = 0.3, nearby: bool = False) -> Data:
    """Counts by worker, firm and year. The share `moving` of the rows are away from the worker's own firm.

    Those are at any firm or, if `nearby`, at one of the five to either side, so that paths between firms are long.
    """
    rng = np.random.default_rng(11)
    rows, workers, firms = (max(round(count * scale), 20) for count in (1_000_000, 100_000, 5_000))
    worker, year = rng.integers(workers, size=rows), rng.integers(15, size=rows)
    own = rng.integers(firms, size=workers)[worker]
    other = (own + rng.integers(-5, 6, rows)) % firms if nearby else rng.integers(firms, size=rows)
    firm = np.where(rng.random(rows) < moving, other, own)
    of_worker, of_firm = rng.normal(0, 0.4, workers)[worker], rng.normal(0, 0.3, firms)[firm]
    x1, x2 = rng.standard_normal(rows) + of_worker, rng.standard_normal(rows) + of_firm
    y = rng.poisson(np.exp(0.5 + 0.2 * x1 - 0.1 * x2 + of_worker + of_firm + rng.normal(0, 0.1, 15)[year]))
    return {"y": 1.0 * y, "x1": x1, "x2": x2, "worker": 1.0 * worker, "firm": 1.0 * firm, "year": 1.0 * year}


def softmax(scale: float, folder: Path) -> Data:
    """A dense design and labels from ten classes."""
    rng = np.random.default_rng(3)
    X = correlated(rng, round(100_000 * scale), 50)
    utility = X @ rng.normal(0, 0.15, (50, 10)) + rng.gumbel(size=(len(X), 10))
    return {"X": X, "y": utility.argmax(axis=1)}


def inflated(scale: float, folder: Path, rows: int | None = None) -> Data:
    """Designs `X` for the mean and `Z` for the structural zeros, without their intercepts, and overdispersed counts."""
    rng = np.random.default_rng(14)
    rows = rows or round(100_000 * scale)
    X = correlated(rng, rows, 9)
    Z = correlated(rng, rows, 4)
    counts = rng.poisson(np.exp(1 + X @ rng.normal(0, 0.15, 9)) * rng.gamma(1 / ALPHA, ALPHA, rows))
    is_structural = rng.random(rows) < special.expit(-1 + Z @ rng.normal(0, 0.4, 4))
    return {"X": X, "Z": Z, "y": 1.0 * counts * ~is_structural}


def sparse_counts(scale: float, folder: Path) -> Data:
    """A CSR design with one entry a row in each of 20 bands of 100 columns, and counts."""
    rng = np.random.default_rng(4)
    rows = round(1_000_000 * scale)
    indices = (100 * np.arange(20) + rng.integers(100, size=(rows, 20))).astype(np.int32)
    starts = 20 * np.arange(rows + 1, dtype=np.int32)
    X = sparse.csr_matrix((rng.standard_normal(20 * rows), indices.ravel(), starts), shape=(rows, 2000))
    return {"X": X, "y": 1.0 * rng.poisson(np.exp(0.5 + X @ rng.normal(0, 0.1, 2000)))}


def batch(scale: float, folder: Path, alpha: float = 0.0) -> Data:
    """A 200 x 7 design (8 columns with the intercept) and a column of counts for each model."""
    rng = np.random.default_rng(5)
    X = correlated(rng, 200, 7)
    models = round(20_000 * scale)
    mean = np.exp(rng.uniform(1.5, 4.5, models) + X @ rng.normal(0, 0.15, (7, models)))
    if alpha:
        mean *= rng.gamma(1 / alpha, alpha, mean.shape)
    return {"X": X, "Y": 1.0 * rng.poisson(mean), "alpha": np.array([alpha])}


def lasso(scale: float, folder: Path) -> Data:
    """A logistic model with 25 of 500 columns in use, and strengths down to 1% of the one that zeroes all."""
    rng = np.random.default_rng(6)
    X = correlated(rng, round(10_000 * scale), 500, rho=0.5)
    y = 1.0 * rng.binomial(1, special.expit(X[:, ::20] @ rng.normal(0, 0.4, 25)))
    largest = np.abs(X.T @ (y - y.mean())).max() / len(y)
    return {"X": X, "y": y, "strengths": largest * np.geomspace(1, 0.01, 50)}


def small(scale: float, folder: Path) -> Data:
    """150 rows at any scale, as a frame and as a CSV file."""
    rng = np.random.default_rng(7)
    frame = pd.DataFrame({"g": rng.choice(list("abc"), 150), "x": rng.normal(size=150), "z": rng.random(150)})
    frame["y"] = rng.poisson(np.exp(1 + 0.3 * frame.x - 0.5 * frame.z + 0.4 * (frame.g == "b")))
    frame.to_csv(folder / "small.csv", index=False)
    return {"frame": frame, "csv": folder / "small.csv", "formula": "y ~ g + x + z"}


def on_disk(scale: float, folder: Path) -> Data:
    """10,000,000 x 50 (4 GB) and counts, written a block at a time as NumPy files and as Parquet."""
    rng = np.random.default_rng(8)
    rows, names = round(10_000_000 * scale), [f"x{j}" for j in range(50)]
    beta = rng.normal(0, 0.07, 50)
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float64, (rows, 50))
    y = np.empty(rows)
    (folder / "parquet").mkdir()
    for start in range(0, rows, BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        X[block] = correlated(rng, len(y[block]), 50)
        y[block] = rng.poisson(np.exp(0.5 + X[block] @ beta))
        frame = pd.DataFrame(X[block], columns=names).assign(y=y[block])
        frame.to_parquet(folder / "parquet" / f"{start:010}.parquet", use_dictionary=False)
    X.flush()
    return {"npy": folder / "X.npy", "y": y, "parquet": folder / "parquet", "names": names}


def stays(scale: float, folder: Path) -> Data:
    """A CSV file of 1,500 rows at any scale, with overdispersed counts that are all positive."""
    rng = np.random.default_rng(9)
    frame = pd.DataFrame({"g": rng.choice(list("abc"), 1500), "x": rng.normal(size=1500), "z": rng.random(1500)})
    mean = np.exp(1.5 + 0.3 * frame.x - 0.5 * frame.z + 0.4 * (frame.g == "b"))
    frame["y"] = 1 + rng.poisson(mean * rng.gamma(2, 0.5, 1500))
    frame.to_csv(folder / "stays.csv", index=False)
    return {"folder": folder}


def tall_files(scale: float, folder: Path) -> Data:
    """`tall`, as NumPy files."""
    arrays = tall(scale, folder)
    for name in ("X", "y"):
        np.save(folder / f"{name}.npy", arrays[name])
    return {"folder": folder}


def _experiment(
    rng: np.random.Generator, rows: int, levels: np.ndarray, alphas: np.ndarray, folder: Path
) -> np.ndarray:
    """Writes the samples of a design with two batches and a treatment, and returns counts with a row for each gene."""
    samples = pd.DataFrame({"batch": np.tile(["a", "b"], rows // 2), "treated": np.repeat([0, 1], rows // 2)})
    samples["depth"] = rng.lognormal(0, 0.3, rows)
    samples.to_csv(folder / "samples.csv", index=False)
    batch_effects = rng.normal(0, 0.2, len(levels))
    effects = rng.normal(0, 1, len(levels)) * (rng.random(len(levels)) < 0.1)
    logs = np.outer(batch_effects, samples.batch == "b") + np.outer(effects, samples.treated)
    means = np.outer(levels, samples.depth) * np.exp(logs)
    return rng.poisson(means * rng.gamma(1 / alphas, alphas, means.T.shape).T)


def genes(scale: float, folder: Path) -> Data:
    """A CSV file of 20,000 genes by 12 samples, with means from 1 to 50,000 and alphas that fall with them."""
    rng = np.random.default_rng(10)
    levels = np.exp(rng.uniform(0, np.log(50_000), round(20_000 * scale)))
    alphas = (0.05 + 0.5 / np.sqrt(levels)) * rng.lognormal(0, 0.4, len(levels))
    counts = _experiment(rng, 12, levels, alphas, folder)
    pd.DataFrame(counts).add_prefix("sample").add_prefix("gene", axis=0).to_csv(folder / "counts.csv")
    return {"folder": folder}


def cells(scale: float, folder: Path) -> Data:
    """A Matrix Market file of 2,000 genes by 2,000 cells, with a mean count of about 0.5."""
    rng = np.random.default_rng(11)
    levels = rng.lognormal(np.log(0.3), 1, round(2_000 * scale))
    counts = _experiment(rng, 2_000, levels, rng.lognormal(np.log(0.5), 0.5, len(levels)), folder)
    io.mmwrite(folder / "counts.mtx", sparse.coo_array(counts))
    return {"folder": folder}


def variants(scale: float, folder: Path, people: int = 10_000, with_files: bool = True) -> Data:
    """Ten covariates, a binary `y` with 10% cases, and int8 genotypes `G`. The same in PLINK's files at `prefix`."""
    rng = np.random.default_rng(15)
    m = round(10_000 * scale)
    X = correlated(rng, people, 10)
    y = 1.0 * (rng.random(people) < special.expit(-2.3 + X @ rng.normal(0, 0.15, 10)))
    G = np.empty((people, m), np.int8)
    frequencies = np.exp(rng.uniform(np.log(0.002), np.log(0.5), m))
    for person in G:
        person[:] = (rng.random((2, m), np.float32) < frequencies).sum(0)
    if with_files:
        _write_plink(folder / "study", X, y, G)
    return {"X": X, "y": y, "G": G, "prefix": str(folder / "study")}


def _write_plink(prefix: Path, X: np.ndarray, y: np.ndarray, G: np.ndarray) -> None:
    people = pd.DataFrame({"#FID": 0, "IID": np.arange(1, len(y) + 1)})
    rows = people.assign(father=0, mother=0, sex=0, status=y.astype(int) + 1)
    rows.to_csv(prefix.with_suffix(".fam"), sep="\t", header=False, index=False)
    people.join(pd.DataFrame(X).add_prefix("x")).to_csv(prefix.with_suffix(".covar"), sep="\t", index=False)
    prefix.with_suffix(".bim").write_text("".join(f"1\tv{j}\t0\t{j + 1}\tA\tC\n" for j in range(G.shape[1])))
    # Four people to a byte, the first in its lowest bits. The codes 3, 2 and 0 are 0, 1 and 2 copies of allele A.
    codes = np.array([3, 2, 0], np.uint8)[G.T].reshape(G.shape[1], -1, 4)
    packed = (codes << np.arange(0, 8, 2, dtype=np.uint8)).sum(2, dtype=np.uint8)
    prefix.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
