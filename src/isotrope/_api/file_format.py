"""Model and moments files. docs/model-format.md is the specification.

One table drives both writing and reading. It spells out every name, so that renaming an attribute
cannot silently change the format. Fields and arrays that a reader does not know are ignored.
"""

import hashlib
import json
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from isotrope._api.model import Model
from isotrope._api.moments import Moments
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Dimension, Layout
from isotrope._base.options import Options
from isotrope._base.plan import Plan
from isotrope._core.completion import Completion
from isotrope._core.components import Choice
from isotrope._core.product_quantisation import Codebooks
from isotrope._core.quantise import Levels
from isotrope._core.scatter import Scatter
from isotrope._core.spectrum import NO_RESIDUALS, NO_TAIL, Residuals, Spectrum, Tail
from isotrope._core.standardise import Statistics
from isotrope._core.whitening import Projection
from isotrope._io.storage.atomic import kind_of
from isotrope._io.storage.location import StrPath, locate

FORMAT_VERSION = 3

_KEY, _BLANK_CHECKSUM, _LENGTH_BYTES = "isotrope", b"0" * 64, 8

T = TypeVar("T")
Saved = dict[str, Any]

# The attributes that are saved of each class. A file that lacks one gives its default.
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    Layout: ("shape", "names", "kind", "depth", "axis", "ndim", "na", "dims"),
    Dimension: ("name", "labels", "dtype"),
    Options: (
        *("n_components", "whiten", "eps", "center", "center_rows", "scale", "ddof", "missing"),
        *("rotate", "normalize", "seed", "robust", "signs", "pq_bytes"),
    ),
    Plan: (
        *("solver", "precision", "passes", "memory", "reason", "block_rows", "workers", "max_rows"),
        *("max_basis", "max_vectors", "kernels"),
    ),
    Choice: ("k", "eps", "error"),
    Projection: ("rest_gain", "agreement", "gains", "rotation", "inverse_rotation"),
    Levels: ("int8_step", "int4_start", "int4_step"),
    Codebooks: ("groups", "codewords", "weights"),
    Spectrum: ("total_variance", "eigenvalues", "errors", "rounding_only"),
    Tail: ("norm", "first"),
    Statistics: (
        *("n_samples", "n_effective", "n_independent", "n_dropped", "n_filled", "level_spread"),
        *("roundoff", "unit_rows", "converged"),
        *("mean", "mean_remainder", "scale", "std", "column_means", "empty"),
    ),
    Completion: ("noise", "mean", "scale", "axes", "variances"),
    Scatter: (
        *("n_rows", "weight", "level", "level_square", "roundoff", "n_dropped"),
        *("product", "noise", "steps", "origin", "offset", "squares", "varies", "below", "above"),
        *("exponents", "n_exponents", "float32_votes", "empty"),
    ),
}
# A file uses the attributes' own names, but for these.
_PREFIXES: dict[type, str] = {Codebooks: "pq_", Completion: "completion_"}
_RENAMED = {
    "k": "n_components",
    "error": "error_bound",
    "norm": "rest_norm",
    "first": "estimates",
    "empty": "empty_features",
}
_NAMES = {
    cls: [(name, _PREFIXES.get(cls, "") + _RENAMED.get(name, name)) for name in attributes]
    for cls, attributes in _ATTRIBUTES.items()
}
_LEFT_OUT_IF_EMPTY = ("estimates", "q_quantiles", "rounding_only", "empty_features")
# Every array is saved as float64, and these are read back as another type.
_TYPES = {"empty_features": np.intp, "rounding_only": np.intp, "pq_groups": np.intp, "varies": bool}


def load(path: StrPath) -> Model | Moments:
    """Open a file that `Model.save` or `Moments.save` wrote. It can hold no code.

    Raises
    ------
    IsotropeError
        If the file is not one of ours, is damaged, or comes from a newer release.
    """
    saved = _read(path := locate(path))
    try:
        if saved["format_version"] == 1:
            _migrate_version_1(saved)
        fields = _with_tuples(saved["layout"])
        dims = tuple(_restored(Dimension, _with_tuples(dim)) for dim in fields.get("dims") or ())
        layout = _restored(Layout, fields, dims=dims or None)
        return _moments(saved, layout) if saved["kind"] == "moments" else _model(saved, layout)
    except (KeyError, TypeError, AttributeError) as error:
        raise IsotropeError(
            f"{path} does not follow the file format ({error}).", "Fit or summarise the data again."
        ) from error


def model_bytes(model: Model) -> bytes:
    """Return the file of a model."""
    spectrum, stats, levels = model.spectrum, model.spectrum.stats, model.levels
    saved = {"kind": "model", "layout": model.layout, "options": model.options, "plan": model.plan}
    saved |= _saved(model.choice, model.projection, levels, spectrum, spectrum.tail)
    saved |= {"q_rows": spectrum.residuals.n_rows, "q_quantiles": spectrum.residuals.quantiles}
    saved |= {"n_excluded": model.n_excluded} | _saved(stats, stats.completion, levels.codebooks)
    # Cholesky extends the axes of wide data to a full basis.
    saved["axes"] = max(spectrum.axes, model.projection.axes, key=len)
    if model.options.rotates_back:
        del saved["rotation"]  # It is the axes.
    return _content(saved)


def _model(saved: Saved, layout: Layout) -> Model:
    """Return a saved model. Its map is read, not worked out again."""
    options = _restored(Options, saved["options"])
    d = layout.size - len(saved.get("empty_features", ()))
    stats = _restored(Statistics, saved, n_features=d, width=min(saved["n_effective"], d))
    if "completion_noise" in saved:
        stats.completion = _restored(Completion, saved, center_rows=options.center_rows)
    tail = _restored(Tail, saved, first=saved.get("estimates", NO_TAIL.first))
    residuals = Residuals(saved["q_rows"], saved.get("q_quantiles", NO_RESIDUALS.quantiles))
    axes = saved["axes"][: len(saved["eigenvalues"])]
    spectrum = _restored(Spectrum, saved, stats=stats, axes=axes, tail=tail, residuals=residuals)
    codebooks = _restored(Codebooks, saved) if options.pq_bytes else None
    levels = _restored(Levels, saved, codebooks=codebooks) if "int8_step" in saved else None
    axes = saved["axes"][: len(saved["gains"])]
    if options.rotates_back:
        saved["rotation"] = axes
    projection = _restored(Projection, saved, spectrum, options, stats.mean, axes, levels=levels)
    choice, plan = _restored(Choice, saved), _restored(Plan, saved["plan"])
    return Model(layout, options, spectrum, choice, projection, plan, saved.get("n_excluded", 0))


def moments_bytes(moments: Moments) -> bytes:
    """Return the file of some moments, in a form that holds no row."""
    scatter = moments.scatter.canonical()
    saved = {"kind": "moments", "layout": moments.layout, "center_rows": moments.center_rows}
    saved |= {"missing": moments.missing, "n_independent": scatter.n_rows - scatter.n_copies}
    factor = np.empty((0, len(scatter.origin))) if scatter.factor is None else scatter.factor
    return _content(saved | _saved(scatter) | {"factor": factor})


def _moments(saved: Saved, layout: Layout) -> Moments:
    scatter = _restored(Scatter, saved, n_copies=saved["n_rows"] - saved["n_independent"])
    if len(saved["factor"]) or scatter.product is None:
        scatter.factor = saved["factor"]
    return Moments(layout, saved["center_rows"], scatter, saved.get("missing", "error"))


def _migrate_version_1(saved: Saved) -> None:
    if saved["kind"] == "model":
        saved |= {"n_filled": 0, "unit_rows": False, "q_rows": 0}
        saved["mean_remainder"] = np.zeros(len(saved["mean"]))
    saved["n_independent"] = saved["n_effective" if saved["kind"] == "model" else "n_rows"]
    if "low" in saved:
        saved["below"] = saved["origin"] - saved["low"] + saved["offset"]
        saved["above"] = saved["high"] - saved["origin"] - saved["offset"]


def _saved(*parts: object) -> Saved:
    """Return what is saved of the parts that are not None."""
    present = (part for part in parts if part is not None)
    return {key: getattr(part, name) for part in present for name, key in _NAMES[type(part)]}


def _restored(cls: type[T], saved: Saved, *leading: Any, **others: Any) -> T:
    """Make an instance from what was saved of it, and from its other arguments."""
    return cls(*leading, **{name: saved[key] for name, key in _NAMES[cls] if key in saved} | others)


def _content(saved: Saved) -> bytes:
    """Return a file of JSON fields and float64 arrays. Of these, only `agreement` can be null."""
    fields: Saved = {"sha256": _BLANK_CHECKSUM.decode(), "format_version": FORMAT_VERSION}
    arrays = {}
    for name, value in saved.items():
        if isinstance(value, np.ndarray):
            if len(value) or name not in _LEFT_OUT_IF_EMPTY:
                # safetensors silently saves the wrong values for any order but C's.
                arrays[name] = np.ascontiguousarray(value, "<f8")
        elif value is not None or name == "agreement":
            fields[name] = value
    header = json.dumps(fields, allow_nan=False, default=_saved)
    blank = safetensors.numpy.save(arrays, {_KEY: header})
    return blank.replace(_BLANK_CHECKSUM, hashlib.sha256(blank).hexdigest().encode(), 1)


def _read(path: StrPath) -> Saved:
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
        saved: Saved = json.loads(header["__metadata__"][_KEY])
        newer = saved["format_version"] > FORMAT_VERSION
        digest = hashlib.sha256(content.replace(saved["sha256"].encode(), _BLANK_CHECKSUM, 1))
        intact = digest.hexdigest() == saved["sha256"]
    except (ValueError, LookupError, TypeError, AttributeError):
        newer = intact = False
    if newer:
        raise IsotropeError(
            f"{path} has format version {saved['format_version']}, which is newer than this "
            f"release of isotrope reads ({FORMAT_VERSION}).",
            "Upgrade isotrope.",
        )
    if not intact:
        raise IsotropeError(
            f"{path} is damaged or incomplete: its contents do not match its checksum.",
            "Copy it again from its source, or fit again.",
        )
    for name, array in safetensors.numpy.load(content).items():
        saved[name] = array.astype(_TYPES[name]) if name in _TYPES else array
    return saved


def _with_tuples(fields: Saved) -> Saved:
    return fields | {name: tuple(value) for name, value in fields.items() if type(value) is list}
