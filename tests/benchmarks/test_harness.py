import dataclasses
import json
import sys

import jax
import numpy as np
import pytest

from benchmarks import chart, data, host, kernels, measure, process, report
from benchmarks.__main__ import main
from benchmarks.spec import Engine, Row, Workload, speedup
from benchmarks.workloads import WORKLOADS, select
from glmjax.runtime.compilation import compiled

# An engine's process, whose one coefficient is off by its tolerance; the name "crashes" ends it instead.
WORKER = """
import array, json, sys
name, folder = sys.argv[1:]
print('"ready"', flush=True)
for request in map(json.loads, sys.stdin):
    if name == "crashes":
        sys.exit(3)
    with open(folder + "/answer.params", "wb") as file:
        array.array("d", [1 + (request["tolerance"] or 0)]).tofile(file)
    print(json.dumps([[9, 9], [2, 1], [1, 1.5], [3, 3]][: request["calls"]]), flush=True)
"""


@pytest.fixture
def toy(monkeypatch):
    def command(workload, engine, folder):
        return [sys.executable, "-c", WORKER, engine.name, str(folder)]

    def make(*peers):
        workload = Workload("toy", "A toy", lambda *_: {}, (Engine("glmjax", print), *peers), (speedup(2),))
        monkeypatch.setitem(WORKLOADS, "toy", workload)
        return workload

    monkeypatch.setattr(process, "_command", command)
    monkeypatch.setattr("benchmarks.machine.gpu", lambda: None)
    return make


def peer(name, *tolerances, package="numpy", role="peer"):
    return Engine(name, print, package, role, tolerances or (None,))


def test_the_loosest_tolerance_that_reaches_the_accuracy_is_timed(toy):
    result = measure.run(toy(peer("rival", 1e-3, 1e-5, 1e-7, 1e-9)), 1, repeats=3)
    rival = result["rows"][1]
    assert (rival["tolerance"], rival["first"], rival["warm"], rival["cpu"]) == (1e-7, 9, 1, 1.5)
    assert rival["errors"]["params"] == pytest.approx(1e-7, rel=0.01)
    assert not result["failed"]


@pytest.mark.parametrize(
    ("engine", "status", "shown"),
    [
        (peer("wrong", 1e-3), 1, "DISAGREES"),
        (peer("crashes"), 1, "FAILED: exit status 3"),
        (peer("absent", package="no-such-package"), 0, "skipped: no-such-package is not installed"),
        (peer("rough", 1e-3, role="aside"), 0, "params 1e-03"),
    ],
)
def test_only_a_crash_or_a_disagreement_fails_the_command(toy, tmp_path, capsys, engine, status, shown):
    toy(engine)
    assert main(["toy", "gpu_tall", "--output", str(tmp_path)]) == status
    (saved,) = tmp_path.glob("*.json")
    text = saved.with_suffix(".md").read_text()
    assert shown in text and "not measured" in text and "Skipped: JAX finds no GPU" in text
    assert text in capsys.readouterr().out
    assert json.loads(saved.read_text())["workloads"][0]["fastest_peer"] is None


def test_a_real_engine_is_driven_in_its_own_process():
    result = measure.run(WORKLOADS["tall"], scale=0.001, repeats=2, only="floor")
    (row,) = result["rows"]
    assert row["status"] == "ok" and len(row["times"]) == 3


@pytest.mark.parametrize(
    "answer",
    [{"params": [1, np.nan]}, {"params": [1]}, {"params": [1, 2], "bse": [1e-9, 2e-9]}, {}],
    ids=["nan", "shape", "relative bse", "empty"],
)
def test_answers_that_do_not_agree(answer):
    reference = {"params": np.array([1.0, 2.0]), "bse": np.full(2, 1e-9)}
    assert measure.agrees(measure.errors(reference, reference), 1e-6)
    answer = {name: np.array(values, float) for name, values in answer.items()}
    assert not measure.agrees(measure.errors(answer, reference), 1e-6)


def test_a_share_passes_over_outliers_but_never_a_nan():
    reference = {"params": np.zeros(100)}
    for last, expected in [(5.0, 0.0), (np.nan, np.inf)]:
        assert measure.errors({"params": np.r_[np.zeros(99), last]}, reference, 0.9) == {"params": expected}


def test_ratios_are_to_the_fastest_peer_that_agrees():
    rows = [
        Row("glmjax", "ours", warm=1.0),
        Row("slow", "peer", warm=5.0),
        Row("fast", "peer", warm=2.0),
        Row("wrong", "peer", "DISAGREES", warm=0.1),
        Row("floor", "aside", warm=0.5),
    ]
    result = measure.summarise(dataclasses.replace(WORKLOADS["tall"], figures=(speedup(2), speedup(3))), rows)
    assert [row["ratio"] for row in result["rows"]] == [2.0, 0.4, 1.0, None, 4.0]
    assert [figure["met"] for figure in result["figures"]] == [True, False]

    run = {"command": "", "date": "", "scale": 1, "repeats": 3, "hardware": "", "versions": {}}
    assert "| at least 3x | NO " in report.markdown(run | {"workloads": [result]})


def test_the_chart_shows_scripts_above_warm_calls_and_words_a_loss():
    def measured(name, seconds):
        return measure.summarise(WORKLOADS[name], [Row("glmjax", "ours", warm=seconds), Row("R", "peer", warm=1.0)])

    results = [measured("tall", 0.5), measured("script_tall", 4.0), {"name": "gpu_tall", "skipped": "no GPU"}]
    panels = chart.draw(results).axes
    assert [[bar.get_x() + bar.get_width() for bar in axes.patches] for axes in panels] == [[0.25], [2.0]]
    assert [[text.get_text() for text in axes.texts] for axes in panels] == [["4.0x slower"], ["2.0x faster"]]


def test_the_hosts_timing_runs_each_program_only_in_the_first_call():
    runs = []

    def double(x):
        jax.debug.callback(runs.append, x)
        return 2 * x

    with host.posing_as_gpu() as replay:
        for _ in range(2):
            replay.rewind()
            assert [compiled(double)(x) for x in (1.0, 2.0)] == [2, 4]
    assert runs == [1, 2]


def test_selection():
    assert [each.name for each in select(["growth", "growth_tall"])] == [
        "growth_absorbed",
        "growth_tall",
        "growth_batch",
        "growth_scan",
    ]
    assert [each.name for each in select([], only="edgeR")] == ["script_genes", "batch", "batch_nb"]
    with pytest.raises(ValueError, match="unknown workload 'tal'"):
        select(["tal"])
    with pytest.raises(ValueError, match="choose from glmjax, edgeR"):
        select(["batch"], only="glum")


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_figures_name_their_workloads_engines(workload):
    names = [engine.name for engine in workload.engines]
    assert len(set(names)) == len(names) and names[0].startswith("glmjax")
    assert {name for figure in workload.figures for name in figure.engines} <= set(names)


@pytest.mark.parametrize("make", [data.tall, data.softmax, data.sparse_counts, data.lasso])
def test_data_are_seeded_and_scaled(make, tmp_path):
    np.testing.assert_array_equal(make(0.01, tmp_path)["y"], make(0.01, tmp_path)["y"])
    assert make(0.02, tmp_path)["X"].shape[0] == 2 * make(0.01, tmp_path)["X"].shape[0]


def test_kernels_and_their_traffic_are_counted_for_each_loop():
    text = """
%turn (p: f64[10]) -> f64[10] {
  %p = f64[10]{0} parameter(0)
  %mask = pred[10]{0} fusion(%p), kind=kLoop, calls=%inner
  ROOT %both = (f64[10]{0}, s32[]) custom-call(%p, %mask), custom_call_target="solver"
}

ENTRY %main (x: f32[2,5]) -> f64[10] {
  %x = f32[2,5]{1,0} parameter(0)
  %wide = f64[10]{0} copy(%x)
  ROOT %loop = f64[10]{0} while(%wide), condition=%test, body=%turn, backend_config={"known_trip_count":{"n":"3"}}
}
"""
    assert kernels.count(text) == [("outside any loop", 0, 1, 40 + 80), ("each of 3 turns", 1, 2, 90 + 84 + 90)]
