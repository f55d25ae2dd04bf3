"""The options and results that `isotrope recall` and `isotrope shrink` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isotrope._base.options import DTYPES
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import memory_option, together

if TYPE_CHECKING:
    from isotrope._search.recall_table import Recall


def type_names(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    if not names or not set(names) <= set(DTYPES):
        raise click.BadParameter(f"{text!r} is not one or more of {','.join(DTYPES)}.")
    return names


def share(text: str) -> float:
    try:
        if 0 < (value := float(text.removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return round(value, 12)
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not a recall like 0.95 or 95%.")


search_options = together(
    click.option(
        "--queries",
        metavar="N|DATA",
        help="Hold out N rows, up to a fifth, or use your own queries.  [default: up to 1000]",
    ),
    click.option(
        "--metric",
        type=click.Choice(["cosine", "dot", "euclidean"]),
        default="cosine",
        show_default=True,
        help="What ranks the original neighbours.",
    ),
    click.option(
        "--neighbours",
        type=click.IntRange(min=1),
        metavar="N",
        default=10,
        show_default=True,
        help="How many neighbours to find.",
    ),
    click.option("--seed", default=0, metavar="N", show_default=True, help="It picks the queries."),
    click.option("--json", "as_json", is_flag=True, help="Print the results as JSON."),
    memory_option,
    data_options(),
)


def open_queries(queries: str | None, data: Data, *outputs: Path | None) -> Any:
    """Return a count or rows. Files of DATA's format are read as DATA is."""
    from isotrope._io.target import refuse_overwrite

    if queries is None or queries.removeprefix("-").isdecimal():
        return queries and int(queries)
    for output in filter(None, outputs):
        refuse_overwrite(output, [queries])
    alike = Data((queries,), {}).listing.files[0].suffix == data.listing.files[0].suffix
    options = {name: value for name, value in data.options.items() if alike and name != "keep"}
    return Data((queries,), options).open()


def conditions(result: "Recall") -> dict[str, Any]:
    """Return what a recall was measured on, for JSON."""
    names = ("metric", "neighbours", "n_queries", "n_corpus")
    return {name: getattr(result, name) for name in names}
