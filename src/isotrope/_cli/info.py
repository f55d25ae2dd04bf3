"""`isotrope info`."""

from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isotrope._cli.facts import model_facts, moments_facts
from isotrope._cli.shared_options import model_argument
from isotrope._cli.terminal import aligned, show, show_json

if TYPE_CHECKING:
    from isotrope._api.model import Model
    from isotrope._api.moments import Moments

_EXAMPLES = """\b
Examples:
  isotrope info model.safetensors
  isotrope info model.safetensors --json | jq .eigenvalues"""

_LEADING = 10
_OF_BOTH = ("n_samples", "n_features", "feature_names")
_OF_MODELS = (
    *("n_components", "rank", "rank_is_exact", "whiten", "eps"),
    *("variance_retained", "total_variance", "error_bound"),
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
    elif isinstance(saved, Model):
        show(f"{aligned(model_facts(saved))}\n\n{_spectrum(saved)}")
    else:
        show(aligned({"Kind": "moments, for isotrope fit", **moments_facts(saved)}))


def _spectrum(model: "Model") -> str:
    """Tabulate the leading components, and the last one that is kept."""
    eigenvalues, k = model.eigenvalues.tolist(), model.n_components
    shares = model.variance_ratio.tolist()
    cumulative = list(accumulate(shares))

    def line(i: int) -> str:
        figures = f"{i + 1:>9,}  {eigenvalues[i]:>12.6g}  {shares[i]:>8.2%}  {cumulative[i]:>10.2%}"
        return figures if i < k else f"{figures}  not kept"

    lines = ["Component    Eigenvalue  Variance  Cumulative"]
    lines += map(line, range(min(_LEADING, len(eigenvalues))))
    if k > _LEADING + 1:
        lines.append(f"{'...':>9}")
    if k > _LEADING:
        lines.append(line(k - 1))
    return "\n".join(lines)


def _model_fields(model: "Model") -> dict[str, Any]:
    options = model.options
    return {
        "kind": "model",
        **{name: getattr(model, name) for name in (*_OF_BOTH, "n_dropped", *_OF_MODELS)},
        "sample_shape": model.sample_shape,
        "converged": model.converged,
        "empty_features": model.empty_features.tolist(),
        **{name: getattr(options, name) for name in ("center", "center_rows", "ddof", "missing")},
        **{name: getattr(options, name) for name in ("rotate", "normalize", "seed")},
        "int8_step": model.levels.int8_step,
        "scale": options.scaling,
        "solver": model.plan.solver,
        "eigenvalues": model.eigenvalues.tolist(),
        "variance_ratio": model.variance_ratio.tolist(),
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
        **dict.fromkeys((*_OF_MODELS, "solver", "eigenvalues", "variance_ratio")),
    }
