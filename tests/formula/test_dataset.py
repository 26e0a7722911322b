"""A streamed Parquet dataset against the same rows in memory."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from glmjax.formula import arrow_batches, products
from glmjax.formula.dataset import read_dataset
from glmjax.formula.encoder_json import to_json
from glmjax.formula.model_frame import read_frame
from glmjax.tables.frames import is_dataset

N = 300
CONTEXT = {"twice": lambda x: 2 * x, "centred": lambda x: x - x.mean()}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(arrow_batches, "BATCH_BYTES", 64 * 64)
    monkeypatch.setattr(products, "SMALL_DESIGN", 100)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rng = np.random.default_rng(0)
    table = pa.table(
        {
            "y": pa.array(rng.poisson(2, N), mask=np.arange(N) == 5),
            "x": np.where(np.arange(N) % 50 == 7, np.nan, rng.normal(size=N)),
            "g": np.repeat(list("fedcba"), N // 6),  # most levels come late
            "k": pa.array(rng.integers(0, 5, N), mask=np.arange(N) == 250),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], N), ["XS", "S", "M", "L"]),
            "won": pa.array(rng.random(N) < 0.5, mask=np.arange(N) == 120),
            "w": np.where((np.arange(N) >= 100) & (np.arange(N) < 165), 0, 1.5),
            "step": np.repeat([1.0, 2.0, 3.0], N // 3),  # constant within each batch
            "text": ["n/a" if i == 280 else str(i) for i in range(N)],
            "part": np.repeat([1, 2, 3], N // 3),
        }
    )
    folder = tmp_path_factory.mktemp("parquet")
    pq.write_to_dataset(table, folder, partition_cols=["part"], row_group_size=80, use_threads=False)
    return ds.dataset(folder, partitioning="hive")


def assert_same(streamed, whole, rows):
    assert to_json(streamed.encoder) == to_json(whole.encoder)
    assert (streamed.n_missing, streamed.response_name) == (whole.n_missing, whole.response_name)
    assert_array_equal(streamed.kept, whole.kept)
    assert streamed.response.equals(whole.response)
    assert streamed.per_row.keys() == whole.per_row.keys()
    for name, values in whole.per_row.items():
        own = streamed.per_row[name]
        if name == "groups":  # whose codes are arbitrary
            own, values = (pd.factorize(each[:, 0])[0] for each in (own, values))
        assert_array_equal(own, values, strict=True)
    parts = list(streamed.blocks(rows))
    n = len(whole.kept)
    assert [len(part.dense) for part in parts] == [min(rows, n - start) for start in range(0, n, rows)]
    assert_array_equal(np.concatenate([part.dense for part in parts]), whole.columns.dense)
    assert {len(part.coded) for part in parts} == {len(whole.columns.coded)}
    for j, coded in enumerate(whole.columns.coded):
        assert_array_equal(np.concatenate([part.coded[j].column for part in parts]), coded.column)
        if coded.value is not None:
            assert_array_equal(np.concatenate([part.coded[j].value for part in parts]), coded.value)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g + C(k) + size", {"weights": "w", "groups": "g", "offset": "x"}),
        ("won ~ twice(x) + poly(x, 2, raw=True) + I(g == 'a')", {"groups": "k"}),
        ("g ~ C(k // 2, Sum) + won", {"offset": ["x", "w"]}),
        ("size ~ C(part)", {}),
        ("y + scale(x) ~ 1", {"freq_weights": "w"}),
        ("I(y * w) ~ 1", {"trials": "w"}),
    ],
)
def test_streaming_equals_memory(dataset, formula, options):
    streamed = read_dataset(formula, dataset, options, CONTEXT)
    whole = read_frame(formula, dataset.to_table(), options, CONTEXT)
    for rows in (37, 1000):
        assert_same(streamed, whole, rows)


def test_chosen_rows_may_repeat_and_skip_whole_batches(dataset):
    streamed = read_dataset("y ~ x", dataset, {})
    chosen = np.array([0, 5, 5, 6, 280, 280, 290])
    expected = read_frame("y ~ x", dataset.to_table(), {}).columns.dense[chosen]
    assert_array_equal(np.concatenate([part.dense for part in streamed.blocks(3, chosen)]), expected)


def test_files_may_have_more_labels_between_them_than_their_codes_can_hold():
    frames = [pd.DataFrame({"g": pd.Categorical([f"{part}{j}" for j in range(100)])}) for part in "ab"]
    both = ds.dataset([pa.Table.from_pandas(frame) for frame in frames])
    (block,) = read_dataset("~ 0 + g", both, {}).blocks(200)
    assert sorted(block.coded[0].column) == list(range(200))


def test_other_kinds_of_dataset(dataset):
    coded = ds.dataset(dataset.files, partitioning=ds.HivePartitioning.discover(infer_dictionary=True))
    for other in (dataset.filter(ds.field("x") > 0), ds.dataset(dataset.to_table()), coded):
        assert is_dataset(other)
        assert_same(read_dataset("y ~ part + g", other, {}), read_frame("y ~ part + g", other.to_table(), {}), 50)
    assert not is_dataset(dataset.to_table())


@pytest.mark.parametrize(
    "term",
    [
        "scale(x)",
        "scale(step)",
        "center(x)",
        "bs(x, df=4)",
        "cr(x, df=3)",
        "poly(x, 2)",
        "I(x - x.mean())",
        "I(x > np.median(x))",
        "np.cumsum(x)",
        "centred(x)",
        "centred(step)",
    ],
)
def test_terms_that_need_the_whole_column_are_refused(dataset, term):
    with pytest.raises(ValueError, match="needs the whole column") as error:
        read_dataset(f"y ~ {term}", dataset, {}, CONTEXT)
    assert str(error.value).startswith(term)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"weights": np.ones(N)}, "weights must be the name"),
        ("y ~ x", {"offset": "stp"}, "Did you mean 'step'"),
        ("y ~ x", {"weights": "x"}, "not negative"),
        ("y ~ text", {}, "numbers as text.*'n/a'"),
        ("text ~ x", {}, "numbers as text.*'n/a'"),
    ],
)
def test_bad_input_is_named(dataset, formula, options, message):
    with pytest.raises(ValueError, match=message):
        read_dataset(formula, dataset, options)


def test_rows_that_change_between_passes_are_noticed(tmp_path):
    path = tmp_path / "rows.arrow"

    def write(n):
        with pa.ipc.new_file(path, pa.schema({"x": pa.float64()})) as file:
            file.write(pa.table({"x": np.arange(float(n))}))

    write(10)
    streamed = read_dataset("~ x", ds.dataset(path, format="arrow"), {})
    write(9)
    with pytest.raises(ValueError, match="changed"):
        list(streamed.blocks(4))
