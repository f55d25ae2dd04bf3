"""The summary of a model or some moments, with the files and columns that they came from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from isotrope._base.wording import counted, printable
from isotrope._cli.terminal import aligned, fit_spelling, listed

if TYPE_CHECKING:
    from isotrope import Model, Moments, Rows
    from isotrope._cli.data import Data
    from isotrope._core.rows import Omission


def describe(
    saved: "Model | Moments", source: "Rows | Moments | None" = None, data: "Data | None" = None
) -> str:
    """Return the summary, and say how `data` were read as the `source` that it was made of."""
    from isotrope import Model, Rows
    from isotrope._api.summary import data_facts, summarise
    from isotrope._io.storage.change_detection import FileRows

    if isinstance(saved, Model):
        summary = summarise(saved, spell=fit_spelling)
        facts = dict(summary.facts)
    else:
        empty = list(saved.empty_features)
        facts = data_facts(
            saved.layout, saved.n_samples, saved.scatter.n_dropped, empty, fit_spelling
        )
        facts["Row means"] = "removed" if saved.center_rows else "kept"
    about = {} if isinstance(saved, Model) or data else {"Kind": "moments, for isotrope fit"}
    if data is not None:
        listing = source.listing if isinstance(source, FileRows) else data.listing
        others = [str(file) for file in listing.passed_over]
        names = f": {listed(others)}" if others else ""
        about["Files"] = f"{len(listing.files):,} read, {len(others):,} passed over{names}"
        if data.options.get("transpose"):
            facts["Samples"] = "Columns were taken as samples, as --transpose asks."
    about |= {name: facts.pop(name) for name in ("Rows", "Samples", "Features") if name in facts}
    if saved.layout.names:
        about["Columns used"] = listed(saved.layout.names)
    facts = about | (_read_facts(source) if isinstance(source, Rows) else {}) | facts
    return str(replace(summary, facts=facts)) if isinstance(saved, Model) else aligned(facts)


def _read_facts(rows: "Rows") -> dict[str, str]:
    facts, schema = {}, rows.schema
    if schema.feature_columns:
        facts["Columns used"] = listed(schema.feature_columns)
    elif schema.vector_name is not None:
        facts["Columns used"] = f"{listed([schema.vector_name])} (vectors)"
    if schema.is_table:
        facts["Columns carried"] = listed(rows.carried_names) or "none"
    if schema.key is not None:
        facts["Array"] = listed([schema.key])
    return facts | omissions(schema.left_out)


def omissions(left_out: Sequence["Omission"]) -> dict[str, str]:
    """Count the rows of each kind that a reader left out, and quote the first."""
    counts: Counter[str] = Counter()
    first: dict[str, Omission] = {}
    for omission in left_out:
        counts[omission.kind] += omission.count
        first.setdefault(omission.kind, omission)
    return {
        f"{kind.capitalize()} left out": f"{counted(counts[kind], 'row')}"
        f"{', the first' if counts[kind] > 1 else ''} at {omission.place}"
        + (f': "{printable(omission.text)}"' if omission.text else "")
        for kind, omission in first.items()
    }
