"""Saved models: one zip file of JSON and plain arrays. `docs/saving.md` describes the format."""

import io
import json
import os
import uuid
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from glmjax import families
from glmjax.core.exponential.family import Family
from glmjax.core.exponential.link import LINKS, Link, resolve_link
from glmjax.core.exponential.model import Model
from glmjax.core.solver.status import Status
from glmjax.fitting.dual_cone import DualCone
from glmjax.fitting.result import Estimate
from glmjax.fitting.rowwise import rowwise
from glmjax.fitting.runaway import Runaway
from glmjax.fitting.separation import Separation
from glmjax.inputs.arrays import Layout
from glmjax.inputs.formulas.encoder import Encoder
from glmjax.inputs.plain_values import from_plain, to_plain
from glmjax.inputs.study import Labels
from glmjax.penalties import ElasticNet, Firth
from glmjax.results.coefficients import Record
from glmjax.results.effects import ZERO_ONE, zero_one_variables
from glmjax.results.fit import Fit
from glmjax.results.messages import FitWarning, listing

FORMAT, VERSION = "glmjax-model", 2
_FIGURES = ("deviance", "null_deviance", "llf", "llnull", "_pearson")
_SEPARATION = ("direction", "unsettled", "limits")
_PROBES = 9
# What reading a damaged or foreign file can raise.
_DAMAGE = (
    zipfile.BadZipFile,
    EOFError,
    OSError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
    MemoryError,
)


def _marks(model: Model, predictor: Any) -> tuple[Any, Any, Any]:
    eta = model.eta(predictor)
    return eta, model.family.log_partition(eta), model.mean(predictor)


def _fingerprint(model: Model, probes: np.ndarray) -> np.ndarray:
    """eta, A and the mean at some linear predictors: enough to tell another family or link from this one."""
    return np.column_stack(rowwise(_marks, model, probes))


def _probes(found: Estimate) -> np.ndarray:
    """The centre of the fitted linear predictors, which is valid as the domain is convex, and points around it."""
    finite = found.predictor[np.isfinite(found.predictor).reshape(len(found.predictor), -1).all(1)]
    if not len(finite):
        return 2 * np.sin(np.arange(_PROBES))
    centre = finite.mean(0)
    reach = finite.std(0) + abs(centre) / 10 + 0.1 * (centre == 0)
    shares = np.cos(np.arange(_PROBES * centre.size)).reshape(_PROBES, *centre.shape)
    shares[0] = 0  # `load` prepares the family at the first probe's mean
    return centre + shares * reach


def _runaway_arrays(runaway: Runaway) -> dict[str, np.ndarray]:
    """The separating directions, from only the constraints that bound them, with no trace of the rows' order."""
    rows = runaway.cone.extreme_rows() if runaway.cone.rows.size else runaway.cone.rows
    arrays = {"cone_basis": runaway.basis, "cone_rows": rows, "cone_interior": runaway.cone.interior}
    return arrays if runaway.lone is None else arrays | {"cone_lone": runaway.lone}


def _read_runaway(arrays: dict[str, np.ndarray]) -> Runaway | None:
    if "cone_basis" not in arrays:
        return None
    basis, rows, interior = (arrays[f"cone_{name}"] for name in ("basis", "rows", "interior"))
    lone = arrays.get("cone_lone")
    size = arrays["params"].size
    if (
        basis.shape != (size, len(interior))
        or not len(interior) <= min(size, len(rows))
        or not all(np.isfinite(array).all() for array in (basis, rows, interior))
        or not (rows @ interior > 0).all()
        or (lone is not None and lone.shape != (size,))
    ):
        raise ValueError("its separating directions do not match its columns")
    return Runaway(basis, DualCone(rows, interior), lone)


def _warn_of_revealed_rows(fit: Fit, arrays: dict[str, np.ndarray]) -> None:
    """A constraint is a training row as the separating directions see it."""
    sizes = abs(arrays["cone_rows"])
    # Empty cells of a table give indicators, one for each direction, which say no more than the estimates do.
    if len(sizes) == sizes.shape[1]:
        sizes = sizes[~np.isclose(sizes, sizes.round()).all(1)]
    involved = np.count_nonzero(arrays["cone_basis"][:, sizes.any(0)], axis=1).reshape(fit._free.shape)
    involved[: int(fit._labels.layout.has_intercept)] = 0
    if len(columns := fit._columns_where(involved)) > 1:
        warnings.warn(
            f"The file reveals the values of {listing(columns)} in the training rows that border the gap between "
            "the separated groups, since those decide which new rows can be predicted. If the rows are "
            "confidential, save a fit with a penalty instead.",
            FitWarning,
            stacklevel=4,
        )


def _contents(fit: Fit) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    found, labels, record, model = fit._estimate, fit._labels, fit._record, fit._estimate.model
    penalty: Any = None if record.penalty is None else "firth"
    if isinstance(record.penalty, ElasticNet):
        penalty = {"strength": float(record.penalty.strength), "l1_ratio": float(record.penalty.l1_ratio)}
    is_array = isinstance(labels.layout, Layout)
    named_link = model.link is None or LINKS.get(model.link.name) == model.link
    plain = {
        "family": {
            "built_in": families.name_of(model.family),
            "params": fit.family_params,
            "options": model.family.options,
            "dim": model.family.dim,
            "dispersion": model.family.dispersion,
        },
        "link": None if not named_link else "canonical" if model.link is None else model.link.name,
        "columns": asdict(labels.layout) if is_array else None,
        "labels": {name: getattr(labels, name) for name in ("response_name", "components", "classes", "shifts")},
        "record": vars(record) | {"penalty": penalty},
        "result": {"n_iter": found.n_iter, "pearson": found.pearson, "shape_at_bound": found.shape_at_bound},
        "figures": {name: getattr(fit, name) for name in _FIGURES},
        "zero_one": zero_one_variables(fit),
    }
    header = {"format": FORMAT, "version": VERSION, "status": found.status.name}
    try:
        header |= {name: to_plain(value) for name, value in plain.items()}
    except TypeError as error:
        raise ValueError(f"The model cannot be saved, because of a label: {error}. Use text or numbers.") from error
    header["formula"] = None if is_array else labels.layout.to_json()

    arrays = {"params": found.params, "estimable": found.estimable, "aliasing": found.aliasing}
    if found.root is not None:
        arrays["covariance_root"] = fit._root
    if found.shape_root is not None:
        arrays["shape_root"] = found.shape_root
    if found.confounded is not None:
        arrays["confounded"] = found.confounded
    if found.separation is not None:
        arrays |= {name: getattr(found.separation, name) for name in _SEPARATION}
        if found.separation.runaway is not None:
            arrays |= _runaway_arrays(found.separation.runaway)
    # A loaded model keeps its probes where the rows were, so that it can be saved again.
    probes = found.predictor if fit._training is None else _probes(found)
    arrays |= {"probes": probes, "fingerprint": _fingerprint(model, probes)}
    return header | {"arrays": list(arrays)}, arrays


def save(fit: Fit, path: str | os.PathLike) -> None:
    """Write beside `path`, then rename, so that a failure leaves an earlier file whole."""
    header, arrays = _contents(fit)
    if "cone_rows" in arrays:
        _warn_of_revealed_rows(fit, arrays)
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(scratch, "xb") as file:
            if target.exists():
                scratch.chmod(target.stat().st_mode & 0o777)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("model.json", json.dumps(header, allow_nan=False, indent=1))
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


class _Refusal(ValueError):
    """The file is whole, but cannot be opened with what the caller has."""


def _read(file: BinaryIO) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        # Members are stored as they are, so that a small file cannot unpack into a huge one.
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("it is compressed")
        header = json.loads(archive.read("model.json"))
        if header["format"] != FORMAT:
            raise ValueError("it has another format")
        if header["version"] > VERSION:
            raise _Refusal(
                f"{file.name} has format version {header['version']}, from a newer glmjax. Upgrade to open it."
            )
        members = {name: io.BytesIO(archive.read(f"{name}.npy")) for name in header["arrays"]}
        return header, {name: np.load(member, allow_pickle=False) for name, member in members.items()}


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


def _model(saved: dict[str, Any], arrays: dict[str, np.ndarray], family: Family | None, link: Any) -> Model:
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
    model = Model.of(family.prepared(centre), saved["link"] if link is None else link)
    marks = _fingerprint(model, arrays["probes"])
    if not np.allclose(marks, arrays["fingerprint"], rtol=1e-9, atol=1e-13, equal_nan=True):
        raise other
    return model


def _restore(header: dict[str, Any], arrays: dict[str, np.ndarray], family: Any, link: Any, functions: Any) -> Fit:
    names = ("family", "link", "columns", "labels", "record", "result", "figures")
    saved = {name: from_plain(header[name]) for name in names}
    try:
        layout = Layout(**saved["columns"]) if saved["columns"] else Encoder.from_json(header["formula"], functions)
    except ValueError as error:
        raise _Refusal(str(error)) from None
    model, params, root = _model(saved, arrays, family, link), arrays["params"], arrays.get("covariance_root")
    shape = (len(layout.names), *([model.family.dim] if model.family.dim else []))
    shaped = [name for name in ("params", "estimable", "aliasing", "confounded", *_SEPARATION) if name in arrays]
    if any(arrays[name].shape != shape for name in shaped) or (root is not None and len(root) != params.size):
        raise ValueError("its arrays do not match its columns")

    separation = None
    if "limits" in arrays:
        direction, unsettled, limits = (arrays[name] for name in _SEPARATION)
        separation = Separation(
            direction, unsettled, limits, limits != 0, np.zeros(0, bool), None, _read_runaway(arrays)
        )
    penalty = saved["record"]["penalty"]
    penalty = Firth() if penalty == "firth" else penalty and ElasticNet(**penalty)
    found = Estimate(
        model=model,
        params=params,
        known_root=root,
        estimable=arrays["estimable"],
        aliasing=arrays["aliasing"],
        predictor=arrays["probes"],
        status=Status[header["status"]],
        separation=separation,
        confounded=arrays.get("confounded"),
        shape_root=arrays.get("shape_root"),
        **saved["result"],
    )
    record = Record(**saved["record"] | {"penalty": penalty})
    fit = Fit(Labels(layout, **saved["labels"]), record, found, training=None, covariance_root=root)
    vars(fit).update({name: saved["figures"][name] for name in _FIGURES})  # where cached_property keeps them
    zero_one = from_plain(header.get("zero_one"))
    vars(fit)[ZERO_ONE] = None if zero_one is None else [str(name) for name in zero_one]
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
        functions: Functions of your own that the formula calls, by name.
    """
    # A mistake in these is the caller's, and must not be reported as damage to the file.
    family = None if family is None else families.resolve(family)
    link = link if link is None or link == "canonical" else resolve_link(link)
    with open(Path(path).expanduser(), "rb") as file:
        try:
            return _restore(*_read(file), family, link, functions)
        except _Refusal as refusal:
            raise ValueError(str(refusal)) from None
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a whole glmjax model: it is cut short, damaged or of another kind ({error}). "
                "Save or copy it again."
            ) from error
