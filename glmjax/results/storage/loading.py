"""`load`: opens a saved model, and trusts nothing in the file."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from glmjax import families
from glmjax.exponential.family import Family
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import Link, resolve_link
from glmjax.fitting.dual_cone import DualCone
from glmjax.fitting.result import EffectCounts, Estimate
from glmjax.fitting.separating_directions import SeparatingDirections
from glmjax.fitting.separation import Separation
from glmjax.formula import encoder_json, function_probes
from glmjax.inputs.arrays import Layout
from glmjax.inputs.parameters import free_coefficients
from glmjax.inputs.problem import Labels
from glmjax.inputs.sources import DesignLayout
from glmjax.results.fit import Fit
from glmjax.results.model import LoadedModel
from glmjax.results.penalty import PenaltyRecord
from glmjax.results.record import Record
from glmjax.results.storage import archive, file_checks, fingerprint
from glmjax.results.storage.archive import Arrays, Header
from glmjax.results.storage.file_checks import CONE, DEFAULT_LINK, FIGURES, FORMAT, SEPARATION, VERSION, Sections
from glmjax.solver.status import Status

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


class _Refusal(ValueError):
    """The file is whole, but cannot be opened with what the caller has."""


def load(
    path: str | os.PathLike,
    family: Family | str | None = None,
    *,
    link: Link | str | None = None,
    functions: Mapping[str, object] | None = None,
) -> Fit:
    """Open a model that `Fit.save` wrote. Nothing in the file is run but the allowed terms of its formula.

    Args:
        path: The file.
        family: The model's family, if it is not built in. It is checked against stored values of A.
        link: The model's link, if it is not built in. It is checked likewise.
        functions: Functions of your own that the formula calls, by name. They are checked against stored values.

    Returns:
        A fit without training rows. It has its summary, Wald tests and predictions, but no residuals.

    Raises:
        ValueError: If the file is damaged, or needs a family, link or function other than those passed.

    Example:
        >>> import tempfile
        >>> import glmjax as gj
        >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/counts.glm")
        ...     loaded = gj.load(f"{folder}/counts.glm")
        >>> loaded.predict({"x": [2]}).round(3).tolist()
        [18.0]
    """
    # A mistake in these is the caller's, and must not be reported as damage to the file.
    family = None if family is None else families.resolve(family)
    link = link if link is None or link == "canonical" else resolve_link(link)
    with open(Path(path).expanduser(), "rb") as file:
        try:
            header, arrays = archive.read(file)
            _check_version(header, path)
            return Fit(_read_model(header, arrays, family, link, functions))
        except _Refusal as refusal:
            raise ValueError(str(refusal)) from None
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a whole glmjax model: it is cut short, damaged or of another kind ({error}). "
                "Save or copy it again."
            ) from error


def _check_version(header: Header, path: str | os.PathLike) -> None:
    if header["format"] != FORMAT:
        raise ValueError("it has another format")
    file_checks.require(type(header["version"]) is int and header["version"] > 0, "version")
    if header["version"] > VERSION:
        raise _Refusal(f"{path} has format version {header['version']}, from a newer glmjax. Upgrade to open it.")


def _read_model(
    header: Header,
    arrays: Arrays,
    family: Family | None,
    link: Link | str | None,
    functions: Mapping[str, object] | None,
) -> LoadedModel:
    # Anyone can compute a checksum, and format 1 has none, so the other checks do not rely on it.
    sections = file_checks.read_sections(header)
    layout = _read_layout(header, sections, functions)
    file_checks.check_arrays(header, sections, arrays, layout)
    if "checksum" in sections and sections["checksum"] != archive.checksum(header, arrays):
        raise ValueError("it was changed after it was saved")
    _check_functions(layout, sections, arrays)
    likelihood = _read_likelihood(sections, arrays, family, link)
    file_checks.check_classes(sections["labels"], likelihood)
    predicted = sections["joint"]["predicted"] if sections.get("joint") else (None,)
    free_coefficients(layout, likelihood, predicted)  # for its refusal of formulas that do not suit the predictors

    covariance_root = arrays.get("covariance_root")
    estimate = Estimate(
        likelihood=likelihood,
        params=arrays["params"],
        stored_root=covariance_root,
        estimable=arrays["estimable"],
        aliasing=arrays["aliasing"],
        predictor=arrays["probes"],
        status=Status[header["status"]],
        separation=_read_separation(arrays),
        confounded=arrays.get("confounded"),
        absorbed=arrays.get("absorbed"),
        effect_counts=EffectCounts(**sections["effects"]) if sections.get("effects") else None,
        shape_root=arrays.get("shape_root"),
        **sections["result"],
    )
    penalty = PenaltyRecord.from_saved(sections["record"]["penalty"])
    return LoadedModel(
        Labels(layout, **sections["labels"], predicted=predicted),
        Record(**sections["record"] | {"penalty": penalty}),
        estimate,
        covariance_root,
        zero_one_variables=sections.get("zero_one"),
        family_params_bse=sections.get("shape_errors"),
        profile=arrays.get("profile"),
        **{attribute: sections["figures"][key] for key, attribute in FIGURES.items()},
    )


def _read_layout(header: Header, sections: Sections, functions: Mapping[str, object] | None) -> DesignLayout:
    if sections["columns"] is not None:
        return Layout(**sections["columns"])
    try:
        return encoder_json.from_json(header["formula"], functions)
    except ValueError as error:
        raise _Refusal(str(error)) from None


def _check_functions(layout: DesignLayout, sections: Sections, arrays: Arrays) -> None:
    recorded = {key: arrays[f"function_{j}"] for j, key in enumerate(sections.get("functions", ()))}
    if not recorded:
        return
    if isinstance(layout, Layout):
        raise ValueError("its list of functions cannot be right")
    try:
        function_probes.refuse_other_functions(layout, recorded)
    except ValueError as error:
        raise _Refusal(str(error)) from None


def _read_likelihood(sections: Sections, arrays: Arrays, family: Family | None, link: Link | str | None) -> Likelihood:
    """The saved family and link, or the caller's if they give the saved fingerprint."""
    saved = sections["family"]
    name = sections["record"]["family"]
    if family is None and saved["built_in"] is None:
        raise _Refusal(f"The model has a family of its own, {name}. Pass it, as in gj.load(path, family=...).")
    if link is None and sections["link"] is None:
        raise _Refusal("The model has a link of its own. Pass it, as in gj.load(path, link=...).")
    mismatch = _Refusal(
        f"The family or link passed is not the one that the model was saved with ({name}, with the "
        f"{sections['record']['link']} link): its values differ. Pass the same definition."
    )
    is_built_in = family is None
    family = families.resolve(families.by_name(saved["built_in"]) or saved["built_in"]) if family is None else family
    joint = sections.get("joint")
    settled = family.bound.keys() if is_built_in else family.facts.shapes.keys() & (joint["known"] if joint else ())
    family = family(**{name: saved["params"][name] for name in settled})
    if not _accepts_saved_shape(family, saved):
        raise mismatch
    family = family(**saved["params"], **saved["options"])
    if saved["dim"] is not None:
        family = family.with_dim(saved["dim"])
    family = family.prepared(fingerprint.mean_at_centre(arrays["fingerprint"], saved["dim"]))
    if link is None and sections["link"] != DEFAULT_LINK:
        link = sections["link"]
    if joint:
        known = {name: saved["params"][name] for name in joint["known"]}
        likelihood: Likelihood = JointLikelihood.joining(family, link, joint["shapes"], known, joint["keeps_domain"])
    else:
        likelihood = Likelihood.of(family, link)
    if arrays["probes"].shape != likelihood.predictor_shape(fingerprint.N_PROBES):
        raise mismatch
    if not fingerprint.matches(likelihood, arrays["probes"], arrays["fingerprint"]):
        raise mismatch
    return likelihood


def _accepts_saved_shape(family: Family, saved: dict[str, Any]) -> bool:
    """Whether a family can be given the saved shape and length. A value that the caller bound must agree."""
    bound = {name: value for name, value in family.params.items() if value != family.facts.shapes[name]}
    return (
        set(family.facts.shapes) == set(saved["params"])
        and bound.items() <= saved["params"].items()
        and family.dispersion == saved["dispersion"]
        and family.is_vector == (saved["dim"] is not None)
        and family.dim in (None, saved["dim"])
    )


def _read_separation(arrays: Arrays) -> Separation | None:
    if "limits" not in arrays:
        return None
    directions = None
    if "cone_basis" in arrays:
        basis, rows, interior = (arrays[name] for name in CONE)
        directions = SeparatingDirections(basis, DualCone(rows, interior), arrays.get("cone_lone"))
    direction, unsettled, limits = (arrays[name] for name in SEPARATION)
    no_rows = np.zeros(0, bool)
    return Separation(direction, unsettled, limits, pivots=limits != 0, separated_rows=no_rows, directions=directions)
