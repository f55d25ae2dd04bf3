"""The facts about a model or some moments, in words."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from isotrope._api.description import output_steps, preparation
from isotrope._base.wording import counted
from isotrope._cli.terminal import listed, printable

if TYPE_CHECKING:
    from isotrope._api.model import Model
    from isotrope._api.moments import Moments
    from isotrope._base.layout import Layout
    from isotrope._cli.data import Data
    from isotrope._core.rows import Omission, Rows


def file_facts(source: "Rows | Moments", data: "Data") -> dict[str, str]:
    """Count the files that `source` was read from, and name those that were passed over."""
    from isotrope._io.storage.change_detection import FileRows

    listing = source.listing if isinstance(source, FileRows) else data.listing
    others = [str(file) for file in listing.passed_over]
    names = f": {listed(others)}" if others else ""
    return {"Files": f"{len(listing.files):,} read, {len(others):,} passed over{names}"}


def model_facts(model: "Model", source: "Rows | Moments | None" = None) -> dict[str, str]:
    """Describe a model, and the columns of the `source` that it was just fitted to."""
    return {
        "Rows": _rows(model.n_samples, model.n_dropped),
        **_features(model.layout, source),
        **_empty(model.layout, model.empty_features.tolist()),
        "Preparation": preparation(model),
        "Components": f"{model.n_components:,}"
        + ", by parallel analysis" * (model.options.n_components == "parallel"),
        "Variance retained": _share(model.variance_retained),
        "Rank": f"{'' if model.rank_is_exact else 'at least '}{model.rank:,}",
        "Whitening": _whitening(model),
        **({"Outputs": steps} if (steps := output_steps(model)) else {}),
        "Solver": f"{model.plan.solver}, in {model.plan.precision}",
    }


def moments_facts(moments: "Moments", source: "Rows | Moments | None" = None) -> dict[str, str]:
    """Describe moments, and the columns of the `source` that they were just made of."""
    return {
        "Rows": _rows(moments.n_samples, moments.scatter.columns.n_dropped),
        **_features(moments.layout, source),
        **_empty(moments.layout, moments.empty_features),
        "Row means": "removed" if moments.center_rows else "kept",
    }


def omissions(left_out: Sequence["Omission"]) -> dict[str, str]:
    """Count the rows of each kind that a reader left out, and quote the first."""
    counts: Counter[str] = Counter()
    first: dict[str, Omission] = {}
    for omission in left_out:
        counts[omission.kind] += omission.count
        first.setdefault(omission.kind, omission)
    return {
        f"{kind.capitalize()} left out": f"{counted(counts[kind], 'row')}"
        f"{', the first' if counts[kind] > 1 else ''} at {it.place}"
        + (f': "{printable(it.text)}"' if it.text else "")
        for kind, it in first.items()
    }


def _rows(used: float, dropped: int) -> str:
    return f"{used:,}" + (f" ({counted(dropped, 'incomplete row')} dropped)" if dropped else "")


def _features(layout: "Layout", source: "Rows | Moments | None") -> dict[str, str]:
    from isotrope._core.rows import Rows

    rows = source if isinstance(source, Rows) else None
    facts = omissions(rows.schema.left_out) if rows else {}
    facts["Features"] = f"{layout.size:,}{_shape(layout)}"
    if rows and rows.schema.key is not None:
        facts["Array"] = listed([rows.schema.key])
    if names := layout.names or (rows and rows.schema.feature_columns):
        facts["Columns used"] = listed(names)
    elif rows and rows.schema.vector_name is not None:
        facts["Columns used"] = f"{listed([rows.schema.vector_name])} (vectors)"
    if rows and rows.schema.is_table:
        facts["Columns carried"] = listed(rows.carried_names) or "none"
    return facts


def _empty(layout: "Layout", empty: Sequence[int]) -> dict[str, str]:
    names = f": {listed([layout.names[at] for at in empty])}" if layout.names and empty else ""
    return {"Features left out": f"{len(empty):,}, missing in every row{names}"} if empty else {}


def _shape(layout: "Layout") -> str:
    if layout.axis is not None:
        return f" (along axis {layout.axis})"
    if layout.kind == "array":
        return f" (samples of shape {layout.shape})" if len(layout.shape) > 1 else ""
    height, width, *channels = layout.shape
    things = "patches" if layout.kind == "patch" else "images"
    return f" ({'colour' if channels else 'grey'} {things}, {width} wide and {height} high)"


def _share(fraction: float) -> str:
    """Write a percentage that reads 100% only if no more than rounding is lost."""
    return "over 99.99%" if 0.9999 < fraction < 1 - 1e-9 else f"{fraction:.2%}"


def _whitening(model: "Model") -> str:
    asked, text = model.options.eps, f"{model.whiten or 'none'}, eps = {model.eps:.4g}"
    if model.whiten is None or not isinstance(asked, str):
        return text
    if asked != "auto":
        return f"{text} ({asked} of the mean eigenvalue)"
    return f"{text} (auto{': too few rows to whiten new ones exactly' if model.eps else ''})"
