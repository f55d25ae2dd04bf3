"""Model and moments files, field by field. docs/model-format.md is the specification.

Every name in a file is spelled out here, so that renaming an attribute cannot silently change the
format. Fields and arrays that a reader does not know are ignored.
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
from isotrope._core.product_quantisation import Codebooks
from isotrope._core.projection import Projection
from isotrope._core.quantise import Levels
from isotrope._core.rows import NO_FEATURES
from isotrope._core.scatter import Scatter
from isotrope._core.spectrum import NO_RESIDUALS, NO_TAIL, Residuals, Spectrum, Tail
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

# What is saved under the name of its attribute. A file that lacks one gives its default.
_OPTIONS = (
    *("n_components", "whiten", "eps", "center", "center_rows", "scale", "ddof", "missing"),
    *("rotate", "normalize", "seed", "robust", "signs", "pq_bytes"),
)
_PLAN = (
    *("solver", "precision", "passes", "memory", "reason", "block_rows", "workers", "max_rows"),
    *("max_basis", "max_vectors", "kernels"),
)
_STATISTICS = (
    *("n_samples", "n_effective", "n_independent", "n_dropped", "n_filled", "level_spread"),
    *("roundoff", "unit_rows", "converged"),
)
_COLUMN_STATISTICS = ("mean", "mean_remainder", "scale", "std", "column_means")
_SCATTER = ("n_rows", "weight", "level", "level_square", "roundoff", "n_dropped")
_SCATTER_ARRAYS = (
    *("product", "noise", "steps", "origin", "offset", "squares", "below", "above"),
    *("exponents", "n_exponents", "float32_votes"),
)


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
    spectrum, projection, levels = model.spectrum, model.projection, model.levels
    stats, tail, residuals = spectrum.stats, spectrum.tail, spectrum.residuals
    fields = {
        "kind": "model",
        "layout": _layout_fields(model.layout),
        "options": _attributes(model.options, _OPTIONS),
        "plan": _attributes(model.plan, _PLAN),
        "n_components": model.choice.k,
        "eps": model.choice.eps,
        "error_bound": model.choice.error,
        "rest_gain": projection.rest_gain,
        "agreement": projection.agreement,
        "int8_step": levels.int8_step,
        "total_variance": spectrum.total_variance,
        "rest_norm": tail.norm,
        "q_rows": residuals.n_rows,
        "n_excluded": model.n_excluded,
        **_attributes(stats, _STATISTICS),
    }
    arrays = {
        # Cholesky extends the axes of wide data to a full basis.
        "axes": max(spectrum.axes, projection.axes, key=len),
        "eigenvalues": spectrum.eigenvalues,
        "errors": spectrum.errors,
        "estimates": tail.first if len(tail.first) else None,
        "q_quantiles": residuals.quantiles if len(residuals.quantiles) else None,
        "rounding_only": spectrum.rounding_only if len(spectrum.rounding_only) else None,
        "gains": projection.gains,
        "rotation": projection.rotation,
        "inverse_rotation": projection.inverse_rotation,
        "int4_start": levels.int4_start,
        "int4_step": levels.int4_step,
        "empty_features": stats.empty if len(stats.empty) else None,
        **_attributes(stats, _COLUMN_STATISTICS),
    }
    if levels.codebooks is not None:
        arrays |= _attributes(levels.codebooks, ("groups", "codewords", "weights"), "pq_")
    if stats.completion is not None:
        fields["completion_noise"] = stats.completion.noise
        names = ("mean", "scale", "axes", "variances")
        arrays |= _attributes(stats.completion, names, "completion_")
    return _content(fields, arrays)


def _model(fields: Fields, arrays: Arrays) -> tuple[Any, ...]:
    """Return a saved model. Its map is read, not worked out again."""
    options, layout = Options(**_among(fields["options"], _OPTIONS)), _layout(fields["layout"])
    empty = arrays.get("empty_features", NO_FEATURES).astype(np.intp)
    completion = levels = codebooks = None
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
        empty=empty,
        completion=completion,
        **_among(fields, _STATISTICS),
        **_among(arrays, _COLUMN_STATISTICS),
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
    if options.pq_bytes:
        groups = arrays["pq_groups"].astype(np.intp)
        codebooks = Codebooks(groups, arrays["pq_codewords"], arrays["pq_weights"])
    if "int8_step" in fields:
        levels = Levels(fields["int8_step"], arrays["int4_start"], arrays["int4_step"], codebooks)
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
        agreement=fields.get("agreement"),
    )
    choice = Choice(fields["n_components"], fields["eps"], fields["error_bound"])
    plan = Plan(**_among(fields["plan"], _PLAN))
    return layout, options, spectrum, choice, projection, plan, fields.get("n_excluded", 0)


def moments_bytes(moments: "Moments") -> bytes:
    """Save moments, in a form that holds no row."""
    scatter = moments.scatter.canonical()
    fields = {
        "kind": "moments",
        "layout": _layout_fields(moments.layout),
        "center_rows": moments.center_rows,
        "missing": moments.missing,
        "n_independent": scatter.n_rows - scatter.n_copies,
        **_attributes(scatter, _SCATTER),
    }
    arrays = {
        "factor": np.empty((0, len(scatter.origin))) if scatter.factor is None else scatter.factor,
        "varies": scatter.varies,
        "empty_features": scatter.empty if len(scatter.empty) else None,
        **_attributes(scatter, _SCATTER_ARRAYS),
    }
    return _content(fields, arrays)


def _moments(fields: Fields, arrays: Arrays) -> tuple[Any, ...]:
    scatter = Scatter(
        n_copies=fields["n_rows"] - fields["n_independent"],
        varies=arrays["varies"] > 0,
        factor=arrays["factor"] if len(arrays["factor"]) or "product" not in arrays else None,
        empty=arrays.get("empty_features", NO_FEATURES).astype(np.intp),
        **_among(fields, _SCATTER),
        **_among(arrays, _SCATTER_ARRAYS),
    )
    return _layout(fields["layout"]), fields["center_rows"], scatter, fields.get("missing", "error")


def _attributes(value: object, names: tuple[str, ...], prefix: str = "") -> Fields:
    return {prefix + name: getattr(value, name) for name in names}


def _among(saved: Fields, names: tuple[str, ...]) -> Fields:
    return {name: saved[name] for name in names if name in saved}


def _layout_fields(layout: Layout) -> Fields:
    return {
        "shape": layout.shape,
        "names": layout.names,
        "kind": layout.kind,
        "depth": layout.depth,
        "axis": layout.axis,
        "ndim": layout.ndim,
        "na": layout.na,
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
        na=tuple(fields.get("na", ())),
    )


def _migrate_version_1(fields: Fields, arrays: Arrays) -> None:
    if fields["kind"] == "model":
        fields |= {
            "n_independent": fields["n_effective"],
            "n_filled": 0,
            "unit_rows": False,
            "q_rows": 0,
        }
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
        raise IsotropeError(
            f"Could not read {path}: {error.strerror}.", "Check the path."
        ) from error
    if not content:
        raise IsotropeError(
            f"{path} is not an isotrope model or moments file, or its start is damaged.",
            "Give the file that a fitted model or its moments were saved to.",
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
            f"release of isotrope reads ({FORMAT_VERSION}).",
            "Upgrade isotrope.",
        )
    if not intact:
        raise IsotropeError(
            f"{path} is damaged or incomplete: its contents do not match its checksum.",
            "Copy it again from its source, or fit again.",
        )
    return fields, safetensors.numpy.load(content)


def _checksum(content: bytes, stated: str) -> str:
    start, view = content.index(stated.encode()), memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(_BLANK_CHECKSUM.encode())
    digest.update(view[start + len(_BLANK_CHECKSUM) :])
    return digest.hexdigest()
