"""`isotrope info`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isotrope._cli.facts import describe
from isotrope._cli.shared_options import model_argument
from isotrope._cli.terminal import show, show_json

if TYPE_CHECKING:
    from isotrope._api.model import Model
    from isotrope._api.moments import Moments

_EXAMPLES = """\b
Examples:
  isotrope info model.safetensors
  isotrope info model.safetensors --json | jq .eigenvalues"""

_OF_BOTH = ("n_samples", "n_features", "feature_names")
_ARRAYS = ("eigenvalues", "variance_ratio", "explained_variance_ratio", "communalities")
_OF_MODELS = (
    *("n_components", "rank", "rank_is_exact", "whiten", "eps"),
    *("variance_retained", "total_variance", "error_bound", "n_excluded"),
)


@click.command("info", epilog=_EXAMPLES)
@model_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every eigenvalue and name.")
def command(model_path: Path, as_json: bool) -> None:
    """Describe MODEL, which may also be a moments file."""
    from isotrope._api.file_format import load
    from isotrope._api.model import Model

    saved = load(model_path)
    if as_json:
        show_json(_model_fields(saved) if isinstance(saved, Model) else _moments_fields(saved))
    else:
        show(describe(saved))


def _model_fields(model: "Model") -> dict[str, Any]:
    options = model.options
    return {
        "kind": "model",
        **{name: getattr(model, name) for name in (*_OF_BOTH, "n_dropped", *_OF_MODELS)},
        "sample_shape": model.sample_shape,
        "converged": model.converged,
        "empty_features": model.empty_features.tolist(),
        **{name: getattr(options, name) for name in ("center", "center_rows", "ddof", "missing")},
        **{name: getattr(options, name) for name in ("rotate", "normalize", "seed", "robust")},
        "int8_step": model.levels.int8_step,
        "scale": options.scaling,
        "solver": model.plan.solver,
        **{name: getattr(model, name).tolist() for name in _ARRAYS},
    }


def _moments_fields(moments: "Moments") -> dict[str, Any]:
    return {
        "kind": "moments",
        "converged": None,
        "empty_features": moments.empty_features,
        **{name: getattr(moments, name) for name in _OF_BOTH},
        "n_dropped": moments.scatter.columns.n_dropped,
        "sample_shape": moments.layout.shape,
        "center_rows": moments.center_rows,
        # Scripts can read the same keys of any file. These have no value before a fit.
        **dict.fromkeys((*_OF_MODELS, "solver", *_ARRAYS)),
    }
