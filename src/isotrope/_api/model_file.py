"""The fields and arrays of a model file. docs/model-format.md is the specification."""

from dataclasses import asdict
from typing import Any

from isotrope._api import store
from isotrope._arrays import Floats
from isotrope._base.atomic import StrPath
from isotrope._base.layout import Layout
from isotrope._base.options import Options
from isotrope._math.projection import Projection
from isotrope._math.spectrum import NO_TAIL, Basis, Residuals, Spectrum, Tail
from isotrope._math.whitening import Choice
from isotrope._solvers.plan import Plan

_BASIS_FIELDS = (
    "n_samples",
    "n_effective",
    "n_independent",
    "n_dropped",
    "n_filled",
    "level_spread",
    "roundoff",
    "unit_rows",
)
_BASIS_ARRAYS = ("mean", "mean_remainder", "scale", "std", "column_means")


def write(
    path: StrPath,
    layout: Layout,
    options: Options,
    spectrum: Spectrum,
    choice: Choice,
    projection: Projection,
    plan: Plan,
) -> None:
    """Save the parts of a model."""
    fields = {
        "kind": "model",
        "layout": asdict(layout),
        "options": asdict(options),
        "plan": asdict(plan),
        "n_components": choice.k,
        "eps": choice.eps,
        "error_bound": choice.error,
        "rest_gain": projection.rest_gain,
        "total_variance": spectrum.total_variance,
        "rest_norm": spectrum.tail.norm,
        **{name: getattr(spectrum.basis, name) for name in _BASIS_FIELDS},
    }
    arrays = {
        # Cholesky extends the axes of wide data to a full basis.
        "axes": max(spectrum.axes, projection.axes, key=len),
        "eigenvalues": spectrum.eigenvalues,
        "errors": spectrum.errors,
        "estimates": spectrum.tail.first if len(spectrum.tail.first) else None,
        "gains": projection.gains,
        "rotation": projection.rotation,
        **{name: getattr(spectrum.basis, name) for name in _BASIS_ARRAYS},
    }
    if (residuals := spectrum.residuals) is not None:
        fields["q_rows"] = residuals.n_rows
        arrays |= {"q_components": residuals.counts, "q_quantiles": residuals.quantiles}
    store.write(path, fields, arrays)


def parse(
    fields: dict[str, Any], arrays: dict[str, Floats]
) -> tuple[Layout, Options, Spectrum, Choice, Projection, Plan]:
    """Return the parts of a saved model. Its map is read, not worked out again."""
    options = Options(**fields["options"])
    stored = {
        "n_independent": fields["n_effective"],
        "n_filled": 0,
        "unit_rows": False,
        "mean_remainder": 0 * arrays["mean"],
        **fields,
        **arrays,
    }
    residuals = None
    if "q_rows" in fields:
        residuals = Residuals(arrays["q_components"], arrays["q_quantiles"], fields["q_rows"])
    basis = Basis(**{name: stored[name] for name in (*_BASIS_FIELDS, *_BASIS_ARRAYS)})
    axes, eigenvalues, gains = arrays["axes"], arrays["eigenvalues"], arrays["gains"]
    return (
        Layout.from_fields(fields["layout"]),
        options,
        Spectrum(
            basis,
            eigenvalues,
            arrays["errors"],
            axes[: len(eigenvalues)],
            fields["total_variance"],
            Tail(arrays.get("estimates", NO_TAIL.first), fields["rest_norm"]),
            residuals,
        ),
        Choice(fields["n_components"], fields["eps"], fields["error_bound"]),
        Projection(
            basis.mean,
            basis.mean_remainder,
            basis.scale,
            options.center_rows,
            axes[: len(gains)],
            gains,
            fields["rest_gain"],
            options.rotates_back,
            arrays.get("rotation"),
        ),
        Plan(**fields["plan"]),
    )
