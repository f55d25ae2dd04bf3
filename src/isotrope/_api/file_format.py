"""Model and moments files, field by field. docs/model-format.md is the specification.

Every name in a file is spelled out here, so that renaming a class or an attribute cannot change
the format. Fields and arrays that a reader does not know are ignored.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from isotrope._backends import Floats
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Dimension, Layout
from isotrope._base.options import Options
from isotrope._base.plan import Plan
from isotrope._core.completion import Completion
from isotrope._core.components import Choice
from isotrope._core.projection import Projection
from isotrope._core.quantise import Levels
from isotrope._core.residuals import NO_RESIDUALS, Residuals
from isotrope._core.rows import NO_FEATURES
from isotrope._core.scatter import Scatter
from isotrope._core.spectrum import NO_TAIL, Spectrum, Tail
from isotrope._core.standardise import Statistics
from isotrope._io.storage.atomic import kind_of
from isotrope._io.storage.location import StrPath, locate

if TYPE_CHECKING:
    from isotrope._api.model import Model
    from isotrope._api.moments import Moments

FORMAT_VERSION = 3

_KEY = "isotrope"
_BLANK_CHECKSUM = "0" * 64
_LENGTH_BYTES = 8

Fields = dict[str, Any]
Arrays = dict[str, Floats]


def read_file(path: StrPath) -> tuple[str, tuple[Any, ...]]:
    """Return the file's kind, "model" or "moments", and the fields of that class."""
    fields, arrays = _read(path := locate(path))
    try:
        if fields["format_version"] == 1:
            _migrate_version_1(fields, arrays)
        return fields["kind"], (_moments if fields["kind"] == "moments" else _model)(fields, arrays)
    except (KeyError, TypeError) as error:
        raise IsotropeError(
            f"{path} does not follow the file format ({error}).", "Fit or summarise the data again."
        ) from error


def model_bytes(model: "Model") -> bytes:
    """Save a model."""
    options, spectrum, projection, plan = (
        model.options,
        model.spectrum,
        model.projection,
        model.plan,
    )
    stats = spectrum.stats
    fields = {
        "kind": "model",
        "layout": _layout_fields(model.layout),
        "options": {
            "n_components": options.n_components,
            "whiten": options.whiten,
            "eps": options.eps,
            "center": options.center,
            "center_rows": options.center_rows,
            "scale": options.scale,
            "ddof": options.ddof,
            "missing": options.missing,
            "rotate": options.rotate,
            "normalize": options.normalize,
            "seed": options.seed,
            "robust": options.robust,
            "signs": options.signs,
        },
        "plan": {
            "solver": plan.solver,
            "precision": plan.precision,
            "passes": plan.passes,
            "memory": plan.memory,
            "reason": plan.reason,
            "block_rows": plan.block_rows,
            "workers": plan.workers,
            "max_rows": plan.max_rows,
            "max_basis": plan.max_basis,
            "max_vectors": plan.max_vectors,
            "kernels": plan.kernels,
        },
        "n_components": model.choice.k,
        "eps": model.choice.eps,
        "error_bound": model.choice.error,
        "rest_gain": projection.rest_gain,
        "int8_step": model.levels.int8_step,
        "total_variance": spectrum.total_variance,
        "rest_norm": spectrum.tail.norm,
        "q_rows": spectrum.residuals.n_rows,
        "n_samples": stats.n_samples,
        "n_effective": stats.n_effective,
        "n_independent": stats.n_independent,
        "n_dropped": stats.n_dropped,
        "n_filled": stats.n_filled,
        "n_excluded": model.n_excluded,
        "level_spread": stats.level_spread,
        "roundoff": stats.roundoff,
        "unit_rows": stats.unit_rows,
        "converged": stats.converged,
    }
    arrays = {
        # Cholesky extends the axes of wide data to a full basis.
        "axes": max(spectrum.axes, projection.axes, key=len),
        "eigenvalues": spectrum.eigenvalues,
        "errors": spectrum.errors,
        "estimates": spectrum.tail.first if len(spectrum.tail.first) else None,
        "q_quantiles": spectrum.residuals.quantiles if len(spectrum.residuals.quantiles) else None,
        "rounding_only": spectrum.rounding_only if len(spectrum.rounding_only) else None,
        "gains": projection.gains,
        "rotation": projection.rotation,
        "inverse_rotation": projection.inverse_rotation,
        "int4_start": model.levels.int4_start,
        "int4_step": model.levels.int4_step,
        "mean": stats.mean,
        "mean_remainder": stats.mean_remainder,
        "scale": stats.scale,
        "std": stats.std,
        "column_means": stats.column_means,
    }
    arrays["empty_features"] = stats.empty if len(stats.empty) else None
    if (completion := stats.completion) is not None:
        fields["completion_noise"] = completion.noise
        arrays |= {
            "completion_mean": completion.mean,
            "completion_scale": completion.scale,
            "completion_axes": completion.axes,
            "completion_variances": completion.variances,
        }
    return _content(fields, arrays)


def _model(fields: Fields, arrays: Arrays) -> tuple[Any, ...]:
    """Return a saved model. Its map is read, not worked out again."""
    asked, planned, layout = fields["options"], fields["plan"], _layout(fields["layout"])
    options = Options(
        n_components=asked["n_components"],
        whiten=asked["whiten"],
        eps=asked["eps"],
        center=asked["center"],
        center_rows=asked["center_rows"],
        scale=asked["scale"],
        ddof=asked["ddof"],
        missing=asked["missing"],
        rotate=asked["rotate"],
        normalize=asked["normalize"],
        seed=asked["seed"],
        robust=asked.get("robust", False),
        signs=asked.get("signs", False),
    )
    plan = Plan(
        solver=planned["solver"],
        precision=planned["precision"],
        passes=planned["passes"],
        memory=planned["memory"],
        reason=planned["reason"],
        block_rows=planned["block_rows"],
        workers=planned["workers"],
        max_rows=planned["max_rows"],
        max_basis=planned["max_basis"],
        max_vectors=planned["max_vectors"],
        kernels=planned.get("kernels"),
    )
    empty, completion = arrays.get("empty_features", NO_FEATURES).astype(np.intp), None
    if "completion_noise" in fields:
        completion = Completion(
            mean=arrays["completion_mean"],
            scale=arrays["completion_scale"],
            center_rows=options.center_rows,
            axes=arrays["completion_axes"],
            variances=arrays["completion_variances"],
            noise=fields["completion_noise"],
        )
    stats = Statistics(
        n_features=layout.size - len(empty),
        width=min(fields["n_effective"], layout.size - len(empty)),
        n_samples=fields["n_samples"],
        n_effective=fields["n_effective"],
        n_independent=fields["n_independent"],
        n_dropped=fields["n_dropped"],
        n_filled=fields["n_filled"],
        mean=arrays["mean"],
        scale=arrays["scale"],
        mean_remainder=arrays["mean_remainder"],
        std=arrays["std"],
        column_means=arrays["column_means"],
        level_spread=fields["level_spread"],
        roundoff=fields["roundoff"],
        unit_rows=fields["unit_rows"],
        empty=empty,
        completion=completion,
        converged=fields.get("converged", True),
    )
    spectrum = Spectrum(
        stats=stats,
        eigenvalues=arrays["eigenvalues"],
        errors=arrays["errors"],
        axes=arrays["axes"][: len(arrays["eigenvalues"])],
        total_variance=fields["total_variance"],
        tail=Tail(arrays.get("estimates", NO_TAIL.first), fields["rest_norm"]),
        residuals=Residuals(fields["q_rows"], arrays.get("q_quantiles", NO_RESIDUALS.quantiles)),
        rounding_only=arrays.get("rounding_only", NO_FEATURES).astype(np.intp),
    )
    levels = None
    if "int8_step" in fields:
        levels = Levels(fields["int8_step"], arrays["int4_start"], arrays["int4_step"])
    projection = Projection(
        mean=stats.mean,
        mean_remainder=stats.mean_remainder,
        scale=stats.scale,
        center_rows=options.center_rows,
        axes=arrays["axes"][: len(arrays["gains"])],
        gains=arrays["gains"],
        rest_gain=fields["rest_gain"],
        rotates_back=options.rotates_back,
        rotation=arrays.get("rotation"),
        empty=empty,
        levels=levels,
        inverse_rotation=arrays.get("inverse_rotation"),
    )
    choice = Choice(fields["n_components"], fields["eps"], fields["error_bound"])
    return layout, options, spectrum, choice, projection, plan, fields.get("n_excluded", 0)


def moments_bytes(moments: "Moments") -> bytes:
    """Save moments, in a form that holds no row."""
    scatter = moments.scatter.canonical()
    fields = {
        "kind": "moments",
        "layout": _layout_fields(moments.layout),
        "center_rows": moments.center_rows,
        "missing": moments.missing,
        "n_rows": scatter.n_rows,
        "n_independent": scatter.n_rows - scatter.n_copies,
        "weight": scatter.weight,
        "level": scatter.level,
        "level_square": scatter.level_square,
        "roundoff": scatter.roundoff,
        "n_dropped": scatter.n_dropped,
    }
    arrays = {
        "product": scatter.product,
        "noise": scatter.noise,
        "steps": scatter.steps,
        "factor": np.empty((0, len(scatter.origin))) if scatter.factor is None else scatter.factor,
        "origin": scatter.origin,
        "offset": scatter.offset,
        "squares": scatter.squares,
        "varies": scatter.varies.astype(np.float64),
        "below": scatter.below,
        "above": scatter.above,
        "exponents": scatter.exponents,
        "n_exponents": scatter.n_exponents,
        "float32_votes": scatter.float32_votes,
        "empty_features": scatter.empty if len(scatter.empty) else None,
    }
    return _content(fields, arrays)


def _moments(fields: Fields, arrays: Arrays) -> tuple[Any, ...]:
    scatter = Scatter(
        n_rows=fields["n_rows"],
        n_copies=fields["n_rows"] - fields["n_independent"],
        weight=fields["weight"],
        origin=arrays["origin"],
        offset=arrays["offset"],
        squares=arrays["squares"],
        varies=arrays["varies"] > 0,
        below=arrays.get("below"),
        above=arrays.get("above"),
        exponents=arrays.get("exponents"),
        n_exponents=arrays.get("n_exponents"),
        float32_votes=arrays.get("float32_votes"),
        product=arrays.get("product"),
        factor=arrays["factor"] if len(arrays["factor"]) or "product" not in arrays else None,
        noise=arrays["noise"],
        steps=arrays.get("steps"),
        empty=arrays.get("empty_features", NO_FEATURES).astype(np.intp),
        level=fields["level"],
        level_square=fields["level_square"],
        roundoff=fields["roundoff"],
        n_dropped=fields["n_dropped"],
    )
    return _layout(fields["layout"]), fields["center_rows"], scatter, fields.get("missing", "error")


def _layout_fields(layout: Layout) -> Fields:
    return {
        "shape": layout.shape,
        "names": layout.names,
        "kind": layout.kind,
        "depth": layout.depth,
        "axis": layout.axis,
        "ndim": layout.ndim,
        "dims": layout.dims
        and [{"name": dim.name, "labels": dim.labels, "dtype": dim.dtype} for dim in layout.dims],
    }


def _layout(fields: Fields) -> Layout:
    names = None if fields["names"] is None else tuple(fields["names"])
    dims = tuple(
        Dimension(dim["name"], dim["labels"] and tuple(dim["labels"]), dim["dtype"])
        for dim in fields.get("dims") or ()
    )
    return Layout(
        shape=tuple(fields["shape"]),
        names=names,
        kind=fields["kind"],
        depth=fields.get("depth"),
        axis=fields.get("axis"),
        ndim=fields.get("ndim"),
        dims=dims or None,
    )


def _migrate_version_1(fields: Fields, arrays: Arrays) -> None:
    if fields["kind"] == "model":
        fields |= {
            "n_independent": fields["n_effective"],
            "n_filled": 0,
            "unit_rows": False,
            "q_rows": 0,
        }
        fields["options"] |= {"rotate": None, "normalize": False, "seed": 0}
        arrays["mean_remainder"] = np.zeros(len(arrays["mean"]))
        return
    fields["n_independent"] = fields["n_rows"]
    if "low" in arrays:
        arrays["below"] = arrays["origin"] - arrays["low"] + arrays["offset"]
        arrays["above"] = arrays["high"] - arrays["origin"] - arrays["offset"]


def _content(fields: Mapping[str, Any], arrays: Mapping[str, NDArray[Any] | None]) -> bytes:
    """Return a file of JSON fields and float64 arrays, leaving out the arrays that are None."""
    header = {"sha256": _BLANK_CHECKSUM, "format_version": FORMAT_VERSION, **fields}
    # safetensors silently saves the wrong values for any order but C's.
    tensors = {
        name: np.ascontiguousarray(array, "<f8")
        for name, array in arrays.items()
        if array is not None
    }
    blank = safetensors.numpy.save(tensors, {_KEY: json.dumps(header, allow_nan=False)})
    return blank.replace(_BLANK_CHECKSUM.encode(), hashlib.sha256(blank).hexdigest().encode(), 1)


def _read(path: StrPath) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return the fields and arrays of a file, having checked its version and checksum."""
    try:
        with locate(path).open("rb") as file:
            content = file.read() if kind_of(path) in ("model", "moments") else b""
    except OSError as error:
        raise IsotropeError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    if not content:
        raise IsotropeError(
            f"{path} is not an isotrope model or moments file, or its start is damaged.\n"
            "Give the file that a fitted model or its moments were saved to."
        )
    try:
        length = int.from_bytes(content[:_LENGTH_BYTES], "little")
        header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + length])
        fields = json.loads(header["__metadata__"][_KEY])
        newer = fields["format_version"] > FORMAT_VERSION
        intact = _checksum(content, fields["sha256"]) == fields["sha256"]
    except (ValueError, LookupError, TypeError, AttributeError):
        newer = intact = False
    if newer:
        raise IsotropeError(
            f"{path} has format version {fields['format_version']}, which is newer than this "
            f"release of isotrope reads ({FORMAT_VERSION}).\nUpgrade isotrope."
        )
    if not intact:
        raise IsotropeError(
            f"{path} is damaged or incomplete: its contents do not match its checksum.\n"
            "Copy it again from its source, or fit again."
        )
    return fields, safetensors.numpy.load(content)


def _checksum(content: bytes, stated: str) -> str:
    at, view = content.index(stated.encode()), memoryview(content)
    digest = hashlib.sha256(view[:at])
    digest.update(_BLANK_CHECKSUM.encode())
    digest.update(view[at + len(_BLANK_CHECKSUM) :])
    return digest.hexdigest()
