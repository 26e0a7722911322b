"""AnnData input. anndata limits the version of pandas, so `.ci/run` installs it only beside the lowest versions."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import glmjax as gj

RNG = np.random.default_rng(0)
CELLS = pd.DataFrame({"g": np.tile(["a", "b"], 20), "depth": RNG.uniform(1, 2, 40)}, [f"cell{i}" for i in range(40)])
GENES = pd.DataFrame(RNG.poisson(3, (40, 5)).astype(np.float32), CELLS.index, list("vwxyz"))


@pytest.fixture
def anndata():
    return pytest.importorskip("anndata")


def annotated(anndata, form=np.array):
    layers = {"doubled": form(2 * GENES.to_numpy())}
    return anndata.AnnData(form(GENES.to_numpy()), CELLS.copy(), pd.DataFrame(index=GENES.columns), layers=layers)


def expected(Y=GENES, **options):
    return gj.fit_many("~ g", Y, "poisson", data=CELLS.loc[Y.index], exposure="depth", **options).params


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_in_memory_backed_or_a_view(anndata, form, tmp_path):
    cells = annotated(anndata, form)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    for source, table in (
        (cells, GENES),
        (backed, GENES),
        (cells[5:, 1:3], GENES.iloc[5:, 1:3]),
        (backed[5:], GENES[5:]),
    ):
        pd.testing.assert_frame_equal(gj.fit_many("~ g", source, "poisson", exposure="depth").params, expected(table))
        pd.testing.assert_series_equal(gj.size_factors(source), gj.size_factors(table))
    from_layer = gj.fit_many("~ g", backed, "poisson", exposure="depth", layer="doubled")
    pd.testing.assert_frame_equal(from_layer.params, expected(2 * GENES))
    backed.file.close()


def test_labelled_inputs_are_paired_with_its_cells_and_genes(anndata):
    cells = annotated(anndata)
    weights = 1 + GENES % 2
    shuffled = {"exposure": CELLS.depth[::-1], "weights": weights.iloc[::-1, ::-1]}
    design = (CELLS.g == "b").to_frame("g[T.b]")
    for X, options in (("~ g", {"data": CELLS[::-1]}), (design[::-1], {}), (design.to_numpy(), {})):
        fits = gj.fit_many(X, cells, "poisson", **shuffled, **options)
        np.testing.assert_allclose(fits.params, expected(weights=weights), rtol=1e-9)
        assert list(fits.params.index) == list(GENES.columns)


def test_refusals(anndata):
    cells = annotated(anndata)
    with pytest.raises(ValueError, match=r"no layer 'raw'.*'doubled'"):
        gj.fit_many("~ g", cells, "poisson", layer="raw")
    with pytest.raises(ValueError, match="An AnnData is the Y of fit_many"):
        gj.fit(cells, CELLS.depth, "gaussian")


class Indexable:
    def __len__(self):
        return 40

    def __getitem__(self, position):
        raise AssertionError("It was read entry by entry.")


@pytest.mark.parametrize(
    "call",
    [
        lambda other: gj.fit_many("~ g", other, "poisson", data=CELLS),
        lambda other: gj.fit_many(other, GENES, "poisson"),
        lambda other: gj.fit_many("~ g", GENES, "poisson", data=CELLS, offset=other),
        lambda other: gj.fit(other, CELLS.depth, "gaussian"),
        lambda other: gj.fit(GENES, other, "gaussian"),
        gj.size_factors,
    ],
)
def test_an_unknown_container_is_refused_unread(call):
    with pytest.raises(ValueError, match="not Indexable"):
        call(Indexable())
