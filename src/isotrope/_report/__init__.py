"""`report`: findings and figures on one self-contained page."""

from collections.abc import Sequence
from typing import Any

from isotrope._api.model import Model, as_model
from isotrope._base.errors import IsotropeError
from isotrope._io.storage.atomic import atomic_write, check_replaceable
from isotrope._io.storage.location import StrPath
from isotrope._io.target import refuse_overwrite
from isotrope._report.survey import survey


def report(
    model: Model,
    path: StrPath,
    data: Any = None,
    *,
    color: Any = None,
    label: Any = None,
    components: Sequence[int] | None = None,
    title: str | None = None,
    alpha: float = 0.05,
    seed: int = 0,
) -> None:
    """Write a page of findings and figures about a model. It is one file that opens offline.

    Parameters
    ----------
    model : Model
    path : path
        The HTML file to write.
    data : anything that `fit` takes, optional
        The fitted rows or new ones, for the figures that show rows. They are read once, in bounded
        memory. Outliers are sought among all of them, and at most 3,000 are plotted.
    color : str or (n,) array, optional
        The column that colours the scores, or a category or number for each row.
    label : str or (n,) array, optional
        The column that names the rows, a name for each, or "none" for their numbers. By default
        it is the row names, an id or the first column, unless that holds addresses.
    components : two ints, optional
        The pair to plot the rows on, counted from 1. By default, each pair among the first three
        that the model keeps.
    title : str, optional
    alpha : float
        The share of ordinary Gaussian rows that each outlier limit flags.
    seed : int
        Chooses the sample of rows.

    Raises
    ------
    IsotropeError
        If the data do not suit the model, or `color` or `label` is not among their columns.
    """
    write_report(model, path, data, color, label, components, title, alpha, seed)


def write_report(
    model: Model,
    path: StrPath,
    data: Any,
    color: Any,
    label: Any,
    components: Sequence[int] | None,
    title: str | None,
    alpha: float,
    seed: int,
) -> str | None:
    """Do the work of `report`, and say what names the rows, unless that is their numbers."""
    from isotrope._report.page import render
    from isotrope._report.scatters import pairs

    model = as_model(model, "report")
    for option, value in {"color": color, "label": label, "components": components}.items():
        if data is None and value is not None:
            raise IsotropeError(
                f"{option} (--{option}) applies to rows, and there are none. Give the data too."
            )
    planes = pairs(model, components)
    refuse_overwrite(path, data)
    check_replaceable(path, "page")
    seen = None if data is None else survey(model, data, color, alpha, seed, label, max(planes[-1]))
    page = render(model, seen, planes, title or f"{'Whitening' if model.whiten else 'PCA'} report")
    with atomic_write(path, "page") as file:
        file.write(page.encode())
    return None if seen is None else seen.named_by
