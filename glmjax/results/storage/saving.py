"""Writes a fitted model to a file."""

import json
import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from glmjax import families
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import LINKS, EtaMap
from glmjax.fitting.result import Estimate
from glmjax.fitting.separation import Separation
from glmjax.formula import encoder_json, function_probes
from glmjax.formula.encoder import Encoder
from glmjax.inputs.arrays import Layout
from glmjax.results.model import USUAL_ALPHA, FittedModel
from glmjax.results.storage import archive, file_checks
from glmjax.results.storage.archive import Arrays, Header
from glmjax.results.storage.file_checks import CONE, DEFAULT_LINK, FIGURES, FORMAT, SEPARATION, VERSION
from glmjax.results.storage.fingerprint import choose_probes, fingerprint
from glmjax.results.storage.saved_separation import without_rows
from glmjax.tables.plain_values import to_plain


def save(model: FittedModel, path: str | os.PathLike) -> None:
    """Write a model that `load` can open, or raise ValueError."""
    layout = model.layout
    formula, function_outputs = (None, {}) if isinstance(layout, Layout) else _formula(layout)
    estimate = model.estimate
    if model.has_training:  # a loaded model's cone is a bound already
        estimate = without_rows(estimate, layout, model.zero_one_variables)

    header = _header(model, list(function_outputs))
    arrays = _arrays(model, estimate, function_outputs)
    header |= {"formula": formula, "arrays": list(arrays)}
    header["checksum"] = archive.checksum(header, arrays)
    try:
        sections = file_checks.read_sections(header)
        file_checks.check_arrays(header, sections, arrays, layout)
        file_checks.check_classes(sections["labels"], estimate.likelihood)
    except ValueError as error:
        raise ValueError(f"The model cannot be saved, because the file would not load: {error}.") from error
    archive.write(path, header, arrays)


def _formula(encoder: Encoder) -> tuple[dict[str, Any], function_probes.Outputs]:
    """The encoder's state, and what its functions give. Both are tried on the encoder that `load` will build."""
    state = encoder_json.to_json(encoder)
    functions = {name: value for each in encoder.expressions.values() for name, value in each.outside().items()}
    loaded = encoder_json.from_json(json.loads(json.dumps(state)), functions)
    function_probes.refuse_costly_terms(loaded)
    return state, function_probes.record(loaded)


def _header(model: FittedModel, functions: list[tuple[str, str]]) -> Header:
    family = model.family
    estimate = model.estimate
    joint = model.joint
    sections = {
        "family": {
            "built_in": families.name_of(family),
            "params": {name: float(value) for name, value in family.params.items()},
            "options": family.options,
            "dim": family.dim,
            "dispersion": family.dispersion,
        },
        "link": _built_in_link(estimate.likelihood),
        "columns": asdict(model.layout) if isinstance(model.layout, Layout) else None,
        "labels": {name: getattr(model.labels, name) for name in ("response_name", "components", "classes", "shifts")},
        "record": vars(model.record) | {"penalty": model.record.penalty.saved},
        "result": {name: getattr(estimate, name) for name in ("n_iter", "pearson", "shape_at_bound", "mean_on_edge")},
        "effects": estimate.effect_counts and estimate.effect_counts._asdict(),
        "figures": {key: getattr(model, attribute) for key, attribute in FIGURES.items()},
        "zero_one": model.zero_one_variables,
        "functions": functions,
        "shape_errors": model.family_params_bse,
        "joint": joint
        and {
            "predicted": model.labels.predicted,
            "shapes": joint.parameters.shapes,
            "known": joint.parameters.known,
            "keeps_domain": joint.keeps_domain,
        },
    }
    try:
        plain = {name: to_plain(section) for name, section in sections.items()}
    except TypeError as error:
        raise ValueError(f"The model cannot be saved, because of a label: {error}. Use text or numbers.") from error
    return {"format": FORMAT, "version": VERSION, "status": estimate.status.name} | plain


def _built_in_link(likelihood: Likelihood) -> str | None:
    """The link's name, or None if it is the user's own."""
    link = likelihood.link
    if isinstance(link, EtaMap) and replace(link, inner=None) == likelihood.family.facts.to_eta and link.inner:
        link = link.inner
    if link is None:
        return "canonical"
    if isinstance(link, EtaMap) and link == likelihood.family.facts.link:
        return DEFAULT_LINK
    return link.name if LINKS.get(link.name) == link else None


def _arrays(model: FittedModel, estimate: Estimate, function_outputs: function_probes.Outputs) -> Arrays:
    arrays = {"params": estimate.params, "estimable": estimate.estimable, "aliasing": estimate.aliasing}
    if estimate.root is not None:
        arrays["covariance_root"] = model.covariance_root
    if model.is_profiled:
        arrays["profile"] = np.column_stack([model.profile_ratios, model.profile_limits(USUAL_ALPHA)])
    if estimate.shape_root is not None:
        arrays["shape_root"] = estimate.shape_root
    if estimate.confounded is not None:
        arrays["confounded"] = estimate.confounded
    if estimate.absorbed is not None:
        arrays["absorbed"] = estimate.absorbed
    if estimate.separation is not None:
        arrays |= _separation_arrays(estimate.separation)
    arrays |= {f"function_{j}": values for j, values in enumerate(function_outputs.values())}
    # A loaded model keeps its probes where the rows were, so that it can be saved again.
    probes = choose_probes(estimate.predictor, model.joint is not None) if model.has_training else estimate.predictor
    return arrays | {"probes": probes, "fingerprint": fingerprint(estimate.likelihood, probes)}


def _separation_arrays(separation: Separation) -> Arrays:
    arrays = {name: getattr(separation, name) for name in SEPARATION}
    directions = separation.directions
    if directions is not None:
        arrays |= zip(CONE, (directions.basis, directions.cone.rows, directions.cone.interior), strict=True)
        if directions.lone is not None:
            arrays["cone_lone"] = directions.lone
    return arrays
