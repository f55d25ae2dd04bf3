"""A model in a few facts, for a notebook and for the head of the report."""

from html import escape

from isotrope._api.model import Model
from isotrope._base.wording import counted, percent, quoted

_SCALINGS = {
    "given": "divided by given scales",
    "std": "standardised",
    "maxabs": "scaled by their largest value",
}
_ROTATIONS = {
    "random": "rotated at random",
    "model": "lined up with another model",
    "varimax": "rotated by varimax",
}
_MOST_COMPONENTS = 10


def facts(model: Model) -> dict[str, str]:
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


def preparation(model: Model) -> str:
    """Say in a sentence what the model does to samples before and after its components."""
    options = model.options
    steps = [
        f"samples of shape {' × '.join(map(str, model.sample_shape))}"
        if len(model.sample_shape) > 1
        else "",
        "each row’s mean removed" if options.center_rows else "",
        "columns centred" if options.center else "columns not centred",
        _SCALINGS.get(options.scaling or "", "not scaled"),
        "missing cells filled with means" if options.missing == "mean" else "",
        "missing cells filled iteratively" if options.missing == "iterative" else "",
        "" if model.converged else "without converging",
        f"{counted(len(model.empty_features), 'empty feature')} left out"
        if len(model.empty_features)
        else "",
        f"covariance over n\u00a0−\u00a0{options.ddof:g}" if options.ddof else "covariance over n",
        f"outputs {_ROTATIONS[options.rotate]}" if options.rotate else "",
        "outputs of unit length" if options.normalize else "",
    ]
    sentence = ", ".join(filter(None, steps))
    return f"{sentence[0].upper()}{sentence[1:]}."


def as_html(model: Model) -> str:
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
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>Model.</b> {escape(preparation(model))}'
        f"</p>{_table(about)}{_table(components)}</div>"
    )


def _table(rows: list[list[str]]) -> str:
    lines = (
        f"<tr><th>{name}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in rows
    )
    return f"<table>{''.join(lines)}</table>"
