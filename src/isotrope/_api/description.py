"""A model in a few facts, for the terminal, a notebook and the head of the report."""

from html import escape
from typing import TYPE_CHECKING

from isotrope._base.wording import counted, percent, quoted

if TYPE_CHECKING:
    from isotrope._api.model import Model

_SCALINGS = {
    "given": "divided by given scales",
    "std": "standardised",
    "maxabs": "scaled to at most 1",
}
_MOST_COMPONENTS = 10


def facts(model: "Model") -> dict[str, str]:
    """Return the model's main numbers, under their names."""
    found = {
        "Rows fitted": f"{round(model.n_samples, 2):,.12g}",
        "Features": f"{model.n_features:,}",
        "Components": f"{model.n_components:,}",
        "Variance retained": percent(model.variance_retained),
        "Rank": f"{'' if model.rank_is_exact else '≥ '}{model.rank:,}",
        "Whitening": model.whiten or "none",
    }
    return found | ({"Regulariser ε": f"{model.eps:.3g}"} if model.whiten else {})


def preparation(model: "Model") -> str:
    """List what is done to samples before the components are taken."""
    options = model.options
    steps = [
        options.missing == "mean"
        and f"{counted(model.n_filled, 'missing cell')} filled with means",
        options.missing == "iterative"
        and f"{counted(model.n_filled, 'missing cell')} filled iteratively "
        f"({'converged' if model.converged else 'NOT converged'} in {model.plan.passes:,} passes)",
        options.center_rows and "row means removed",
        "centred" if options.center else "not centred",
        options.scaling and _SCALINGS[options.scaling],
        options.ddof != 1 and f"ddof {options.ddof:g}",
    ]
    return ", ".join(step for step in steps if step)


def output_steps(model: "Model") -> str:
    """List what is done to the components afterwards, besides whitening."""
    options = model.options
    named = {"random": f"rotated at random (seed {options.seed})", "model": "lined up with a model"}
    steps = [
        options.rotate and named.get(options.rotate, f"rotated by {options.rotate}"),
        options.normalize and "unit length",
    ]
    return ", ".join(step for step in steps if step)


def recipe(model: "Model") -> str:
    """Say in sentences what the model does before and after its components."""
    shape, n_empty = model.sample_shape, len(model.empty_features)
    sentences = [
        len(shape) > 1 and f"Samples of shape {' × '.join(map(str, shape))}.",
        n_empty and f"{counted(n_empty, 'empty feature')} left out.",
        f"Inputs: {preparation(model)}{'' if model.options.scaling else ', not scaled'}.",
        (steps := output_steps(model)) and f"Outputs: {steps}.",
    ]
    return " ".join(each for each in sentences if isinstance(each, str) and each)


def as_html(model: "Model") -> str:
    """Return the facts and the first kept components as two tables."""
    names = {"Names": quoted(model.layout.names)} if model.layout.names else {}
    about = [[name, value] for name, value in (facts(model) | names).items()]
    values = model.eigenvalues[: min(model.n_components, _MOST_COMPONENTS)]
    shares = model.variance_ratio[: len(values)]
    components = [
        ["Component", *(f"PC{i + 1}" for i in range(len(values)))],
        ["Eigenvalue", *(f"{value:.6g}" for value in values)],
        ["Share of variance", *map(percent, shares)],
        ["Cumulative", *map(percent, shares.cumsum())],
    ]
    # The classes keep a notebook from typesetting names with dollar signs as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>Model.</b> {escape(recipe(model))}'
        f"</p>{_table(about)}{_table(components)}</div>"
    )


def _table(rows: list[list[str]]) -> str:
    lines = (
        f"<tr><th>{name}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in rows
    )
    return f"<table>{''.join(lines)}</table>"
