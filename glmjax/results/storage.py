"""A `Fit` as a header and plain arrays, and back. `docs/saving.md` describes the format."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from glmjax import families
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import LINKS, Link, resolve_link
from glmjax.fitting.dual_cone import DualCone
from glmjax.fitting.result import Estimate
from glmjax.fitting.runaway import Runaway
from glmjax.fitting.separation import Separation
from glmjax.formula import function_probes
from glmjax.formula.encoder import Encoder
from glmjax.inputs.arrays import Layout
from glmjax.inputs.problem import Labels
from glmjax.penalties import ElasticNet, Firth
from glmjax.results import archive, file_checks
from glmjax.results.archive import Arrays, Header
from glmjax.results.coefficients import Record
from glmjax.results.effects import ZERO_ONE, zero_one_variables
from glmjax.results.file_checks import CONE, FIGURES, PROBES, SEPARATION
from glmjax.results.fit import Fit
from glmjax.results.saved_separation import without_rows
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.status import Status
from glmjax.tables.plain_values import to_plain

FORMAT, VERSION = "glmjax-model", 2
# What reading a damaged or foreign file can raise.
_DAMAGE = (
    zipfile.BadZipFile,
    EOFError,
    OSError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    SyntaxError,
    TokenError,
    MemoryError,
)


def _marks(likelihood: Likelihood, predictor: Any) -> tuple[Any, Any, Any]:
    eta = likelihood.eta(predictor)
    return eta, likelihood.family.log_partition(eta), likelihood.mean(predictor)


def _fingerprint(likelihood: Likelihood, probes: np.ndarray) -> np.ndarray:
    """eta, A and the mean at some linear predictors: enough to tell another family or link from this one."""
    return np.column_stack(rowwise(_marks, likelihood, probes))


def _probes(found: Estimate) -> np.ndarray:
    """The centre of the fitted linear predictors, which is valid as the domain is convex, and points around it."""
    finite = found.predictor[np.isfinite(found.predictor).reshape(len(found.predictor), -1).all(1)]
    if not len(finite):
        return 2 * np.sin(np.arange(PROBES))
    centre = finite.mean(0)
    reach = finite.std(0) + abs(centre) / 10 + 0.1 * (centre == 0)
    shares = np.cos(np.arange(PROBES * centre.size)).reshape(PROBES, *centre.shape)
    shares[0] = 0  # `load` prepares the family at the first probe's mean
    return centre + shares * reach


def _separation_arrays(separation: Separation) -> Arrays:
    arrays = {name: getattr(separation, name) for name in SEPARATION}
    if (runaway := separation.runaway) is not None:
        arrays |= zip(CONE, (runaway.basis, runaway.cone.rows, runaway.cone.interior), strict=True)
        if runaway.lone is not None:
            arrays["cone_lone"] = runaway.lone
    return arrays


def _read_separation(arrays: Arrays) -> Separation | None:
    if "limits" not in arrays:
        return None
    runaway = None
    if "cone_basis" in arrays:
        basis, rows, interior = (arrays[name] for name in CONE)
        runaway = Runaway(basis, DualCone(rows, interior), arrays.get("cone_lone"))
    direction, unsettled, limits = (arrays[name] for name in SEPARATION)
    return Separation(direction, unsettled, limits, limits != 0, np.zeros(0, bool), None, runaway)


def _formula(encoder: Encoder) -> tuple[dict[str, Any], function_probes.Outputs]:
    """The encoder's state, and what its functions give. Both are tried on the encoder that `load` will build."""
    state = encoder.to_json()
    functions = {name: value for each in encoder.expressions.values() for name, value in each.outside().items()}
    loaded = Encoder.from_json(json.loads(json.dumps(state)), functions)
    function_probes.refuse_costly_terms(loaded)
    return state, function_probes.record(loaded)


def _contents(fit: Fit) -> tuple[Header, Arrays]:
    found, labels, record, likelihood = fit._estimate, fit._labels, fit._record, fit._estimate.likelihood
    penalty: Any = None if record.penalty is None else "firth"
    if isinstance(record.penalty, ElasticNet):
        penalty = {"strength": float(record.penalty.strength), "l1_ratio": float(record.penalty.l1_ratio)}
    is_array = isinstance(labels.layout, Layout)
    formula, outputs = (None, {}) if is_array else _formula(labels.layout)
    if fit._training is not None:  # a loaded model's cone is a bound already
        found = without_rows(found, labels.layout, zero_one_variables(fit))
    named_link = likelihood.link is None or LINKS.get(likelihood.link.name) == likelihood.link
    plain = {
        "family": {
            "built_in": families.name_of(likelihood.family),
            "params": fit.family_params,
            "options": likelihood.family.options,
            "dim": likelihood.family.dim,
            "dispersion": likelihood.family.dispersion,
        },
        "link": None if not named_link else "canonical" if likelihood.link is None else likelihood.link.name,
        "columns": asdict(labels.layout) if is_array else None,
        "labels": {name: getattr(labels, name) for name in ("response_name", "components", "classes", "shifts")},
        "record": vars(record) | {"penalty": penalty},
        "result": {name: getattr(found, name) for name in ("n_iter", "pearson", "shape_at_bound", "mean_on_edge")},
        "figures": {name: getattr(fit, name) for name in FIGURES},
        "zero_one": zero_one_variables(fit),
        "functions": list(outputs),
    }
    header = {"format": FORMAT, "version": VERSION, "status": found.status.name}
    try:
        header |= {name: to_plain(value) for name, value in plain.items()}
    except TypeError as error:
        raise ValueError(f"The model cannot be saved, because of a label: {error}. Use text or numbers.") from error
    header["formula"] = formula

    arrays = {"params": found.params, "estimable": found.estimable, "aliasing": found.aliasing}
    if found.root is not None:
        arrays["covariance_root"] = fit._root
    if fit._profiled:
        arrays["profile"] = np.column_stack([fit._ratios, fit._usual_limits])
    if found.shape_root is not None:
        arrays["shape_root"] = found.shape_root
    if found.confounded is not None:
        arrays["confounded"] = found.confounded
    if found.separation is not None:
        arrays |= _separation_arrays(found.separation)
    arrays |= {f"function_{j}": values for j, values in enumerate(outputs.values())}
    # A loaded model keeps its probes where the rows were, so that it can be saved again.
    probes = found.predictor if fit._training is None else _probes(found)
    arrays |= {"probes": probes, "fingerprint": _fingerprint(likelihood, probes)}
    header["arrays"] = list(arrays)
    header["checksum"] = archive.checksum(header, arrays)
    try:
        saved = file_checks.read_sections(header)
        file_checks.check_arrays(header, saved, arrays, labels.layout)
        file_checks.check_classes(saved["labels"], likelihood.family)
    except ValueError as error:
        raise ValueError(f"The model cannot be saved, because the file would not load: {error}.") from error
    return header, arrays


def save(fit: Fit, path: str | os.PathLike) -> None:
    """Write a model that `load` can open, or raise ValueError."""
    archive.write(path, *_contents(fit))


class _Refusal(ValueError):
    """The file is whole, but cannot be opened with what the caller has."""


def _check_version(header: Any, path: str | os.PathLike) -> None:
    if header["format"] != FORMAT:
        raise ValueError("it has another format")
    file_checks.require(type(header["version"]) is int and header["version"] > 0, "version")
    if header["version"] > VERSION:
        raise _Refusal(f"{path} has format version {header['version']}, from a newer glmjax. Upgrade to open it.")


def _is_like(family: Family, about: dict[str, Any]) -> bool:
    """Whether a family can be given the saved shape and length. A value that the caller bound must agree."""
    bound = {name: value for name, value in family.params.items() if value != family.facts.shapes[name]}
    return (
        set(family.facts.shapes) == set(about["params"])
        and bound.items() <= about["params"].items()
        and family.dispersion == about["dispersion"]
        and family.is_vector == (about["dim"] is not None)
        and family.dim in (None, about["dim"])
    )


def _model(saved: dict[str, Any], arrays: Arrays, family: Family | None, link: Any) -> Likelihood:
    about, name = saved["family"], saved["record"]["family"]
    if family is None and about["built_in"] is None:
        raise _Refusal(f"The model has a family of its own, {name}. Pass it, as in gj.load(path, family=...).")
    if link is None and saved["link"] is None:
        raise _Refusal("The model has a link of its own. Pass it, as in gj.load(path, link=...).")
    other = _Refusal(
        f"The family or link passed is not the one that the model was saved with ({name}, with the "
        f"{saved['record']['link']} link): its values differ. Pass the same definition."
    )
    family = families.resolve(about["built_in"]) if family is None else family
    if not _is_like(family, about):
        raise other
    family = family(**about["params"], **about["options"])
    family = family if about["dim"] is None else family.with_dim(about["dim"])
    centre = arrays["fingerprint"][0, -(about["dim"] or 1) :].reshape(arrays["probes"].shape[1:])
    likelihood = Likelihood.of(family.prepared(centre), saved["link"] if link is None else link)
    marks = _fingerprint(likelihood, arrays["probes"])
    if not np.allclose(marks, arrays["fingerprint"], rtol=1e-9, atol=1e-13, equal_nan=True):
        raise other
    return likelihood


def _read_layout(header: Header, saved: dict[str, Any], functions: Any) -> Layout | Encoder:
    if saved["columns"] is not None:
        return Layout(**saved["columns"])
    try:
        return Encoder.from_json(header["formula"], functions)
    except ValueError as error:
        raise _Refusal(str(error)) from None


def _check_functions(layout: Any, saved: dict[str, Any], arrays: Arrays) -> None:
    recorded = {key: arrays[f"function_{j}"] for j, key in enumerate(saved.get("functions", ()))}
    if recorded:
        file_checks.require(isinstance(layout, Encoder), "list of functions")
        try:
            function_probes.refuse_other_functions(layout, recorded)
        except ValueError as error:
            raise _Refusal(str(error)) from None


def _restore(header: Header, arrays: Arrays, family: Any, link: Any, functions: Any) -> Fit:
    # Anyone can compute a checksum, and format 1 has none, so the other checks do not rely on it.
    saved = file_checks.read_sections(header)
    layout = _read_layout(header, saved, functions)
    file_checks.check_arrays(header, saved, arrays, layout)
    if "checksum" in saved and saved["checksum"] != archive.checksum(header, arrays):
        raise ValueError("it was changed after it was saved")
    _check_functions(layout, saved, arrays)
    likelihood = _model(saved, arrays, family, link)
    file_checks.check_classes(saved["labels"], likelihood.family)

    root = arrays.get("covariance_root")
    penalty = saved["record"]["penalty"]
    penalty = Firth() if penalty == "firth" else penalty and ElasticNet(**penalty)
    found = Estimate(
        likelihood=likelihood,
        params=arrays["params"],
        known_root=root,
        estimable=arrays["estimable"],
        aliasing=arrays["aliasing"],
        predictor=arrays["probes"],
        status=Status[header["status"]],
        separation=_read_separation(arrays),
        confounded=arrays.get("confounded"),
        shape_root=arrays.get("shape_root"),
        **saved["result"],
    )
    record = Record(**saved["record"] | {"penalty": penalty})
    fit = Fit(Labels(layout, **saved["labels"]), record, found, training=None, covariance_root=root)
    vars(fit).update({name: saved["figures"][name] for name in FIGURES})  # where cached_property keeps them
    vars(fit)[ZERO_ONE] = saved.get("zero_one")
    if (profile := arrays.get("profile")) is not None:
        vars(fit).update(_profiled=True, _ratios=profile[:, 0], _usual_limits=profile[:, 1:])
    return fit


def load(
    path: str | os.PathLike,
    family: Family | str | None = None,
    *,
    link: Link | str | None = None,
    functions: Mapping[str, Any] | None = None,
) -> Fit:
    """Open a model that `Fit.save` wrote. Nothing in the file is run but the allowed terms of its formula.

    Args:
        path: The file.
        family: The model's family, if it is not built in. It is checked against stored values of A.
        link: The model's link, if it is not built in. It is checked likewise.
        functions: Functions of your own that the formula calls, by name. They are checked against stored values.
    """
    # A mistake in these is the caller's, and must not be reported as damage to the file.
    family = None if family is None else families.resolve(family)
    link = link if link is None or link == "canonical" else resolve_link(link)
    with open(Path(path).expanduser(), "rb") as file:
        try:
            header, arrays = archive.read(file)
            _check_version(header, path)
            return _restore(header, arrays, family, link, functions)
        except _Refusal as refusal:
            raise ValueError(str(refusal)) from None
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a whole glmjax model: it is cut short, damaged or of another kind ({error}). "
                "Save or copy it again."
            ) from error
