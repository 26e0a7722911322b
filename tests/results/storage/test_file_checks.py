"""Files that were edited, or made to ask for much: each is refused with a ValueError when it is loaded."""

import copy
import io
import itertools
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import glmjax as gj
from glmjax.results.storage import archive
from tests.results.samples import frame, separated_frame, warned

DATA = frame()
FITS = {
    "arrays": lambda: gj.fit(DATA[["x", "z"]], DATA["size"], "gaussian", cov_type="cluster", groups=DATA["count"]),
    "formula": lambda: gj.glm("count ~ scale(x) + poly(z, 1) + C(g, Sum)", DATA, "poisson", exposure="t"),
    "classes": lambda: warned("separated", "label ~ g", separated_frame(), "multinomial"),
}
DELETED = object()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.glm"


def contents(path):
    with open(path, "rb") as file:
        return archive.read(file)


def write(path, header, arrays, sealed=False):
    """With `sealed`, the checksum is made to match, so that the other checks are all there is."""
    if sealed and isinstance(header.get("checksum"), str):
        header = header | {"checksum": archive.checksum(header, arrays)}
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("model.json", json.dumps(header))
        for name, array in arrays.items():
            np.save(stream := io.BytesIO(), array)
            file.writestr(f"{name}.npy", stream.getvalue())


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield (key,), node[key]
        yield from (((key, *rest), value) for rest, value in places(node[key]))


def edited(header, place, value):
    node = header = copy.deepcopy(header)
    for key in place[:-1]:
        node = node[key]
    if value is DELETED:
        del node[place[-1]]
    else:
        node[place[-1]] = value
    return header


def use(model):
    """Asks for everything. Rows may be refused, as when a level or a column has been renamed."""
    str(model.summary()), model.params, model.cov_params(), model.aic, model.pseudo_rsquared(), model.drop1("wald")
    try:
        return model.predict(DATA[:6])
    except ValueError:
        return None


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", FITS)
def test_any_edit_is_refused_and_a_resealed_one_is_refused_or_usable(kind, path):
    FITS[kind]().save(path)
    header, arrays = contents(path)
    junk = itertools.cycle([None, "?", -1, True, [], {"tuple": []}, 2.5])
    edits = [edited(header, place, value) for place, _ in places(header) for value in (DELETED, next(junk))]
    opened = 0
    for edit in edits:
        write(path, edit, arrays, sealed=True)
        try:
            model = gj.load(path)
        except ValueError:
            continue
        opened += 1
        use(model)
        write(path, edit, arrays)
        if json.dumps(edit) != json.dumps(header) and edit["checksum"] == header["checksum"]:
            with pytest.raises(ValueError, match="changed after it was saved"):
                gj.load(path)
    assert 0 < opened < len(edits) / 5


def test_a_missing_key_or_a_wrong_type_is_refused_in_format_1(path):
    header, arrays = contents(Path(__file__).with_name("format1") / "terms.glm")
    numbers = [place for place, value in places(header) if type(value) in (int, float) and "levels" not in place]
    keys = [place for place, _ in places(header) if isinstance(place[-1], str)]
    for edit in [edited(header, place, "1") for place in numbers] + [edited(header, key, DELETED) for key in keys]:
        write(path, edit, arrays)
        with pytest.raises(ValueError, match=r"malformed|not a whole"):
            gj.load(path)


def test_the_layout_of_the_json_is_free(path):
    fit = FITS["formula"]()
    fit.save(path)
    header, arrays = contents(path)
    write(path, dict(reversed(header.items())), arrays)
    assert gj.load(path).summary() == fit.summary()


def test_each_array_must_be_there_in_its_shape_and_type(path):
    FITS["classes"]().save(path)
    header, arrays = contents(path)
    for name, array in arrays.items():
        others = {key: value for key, value in arrays.items() if key != name}
        retyped = array.astype(float if array.dtype == bool else bool)
        for changed in ({}, {name: array[..., None]}, {name: retyped}, {name: np.empty((10**12, 0))}):
            write(path, header, others | changed, sealed=True)
            with pytest.raises(ValueError, match="not a whole"):
                gj.load(path)


def test_sizes_that_a_file_only_claims_take_no_memory(path):
    FITS["classes"]().save(path)
    header, arrays = contents(path)
    dim = next((*place[:-1], 1) for place, value in places(header) if value == "dim")
    np.lib.format.write_array_header_1_0(
        claim := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**8,)}
    )

    def many_components():
        write(path, edited(header, dim, 10**8), arrays, sealed=True)

    def long_array():
        with zipfile.ZipFile(path, "w") as file:
            file.writestr("model.json", json.dumps(header))
            file.writestr("params.npy", claim.getvalue())

    def one_member_many_times():
        with zipfile.ZipFile(path, "w") as file:
            file.writestr("model.json", json.dumps(header))
            np.save(stream := io.BytesIO(), np.zeros(10**4))
            file.writestr("params.npy", stream.getvalue())
            file.filelist += file.filelist[-1:] * 100

    def compressed():
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
            file.writestr("model.json", " " * 10**7)

    for make, reason in [
        (many_components, "components"),
        (long_array, "its header describes"),
        (one_member_many_times, "more bytes"),
        (compressed, "compressed"),
    ]:
        make()
        tracemalloc.start()
        with pytest.raises(ValueError, match=reason):
            gj.load(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 5e6
