"""Open the DATA of a command, and say how it was read."""

import functools
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

import isotrope
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ReadOptions
from isotrope._base.wording import tabulated
from isotrope._cli.terminal import command_spelling, listed, omissions

if TYPE_CHECKING:
    from isotrope import Model, Moments, Rows
    from isotrope._base.layout import Layout
    from isotrope._io.storage.listing import Listing

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,eE+-]*")


@dataclass(frozen=True)
class Data:
    """The given paths and options of `isotrope.read`, and any Dask client that is to read them."""

    paths: tuple[str, ...]
    options: dict[str, Any]
    cluster: Any = None

    @functools.cached_property
    def listing(self) -> "Listing":
        from isotrope._io.storage.listing import list_files

        return list_files(self.paths)

    def open(self) -> "Rows":
        return isotrope.read(self.paths, **self.options)

    def open_like(self, expected: "Layout") -> "Rows":
        """Open the data as a model's own samples were, which have the layout `expected`."""
        if len(expected.shape) >= 2 and self.are_images():
            size = expected.shape[:2] if expected.kind == "patch" else None
            return self.images(size, gray=len(expected.shape) == 2)
        options = dict(self.options)
        # A header of wavelengths or years looks like data.
        is_numeric = any(map(_NUMBER.fullmatch, expected.names or ()))
        if is_numeric and "transpose" not in options and self._format_takes("header"):
            options.setdefault("header", True)
        if expected.axis is not None and not self._format_takes("keep"):
            options.setdefault("axis", expected.axis)
        return isotrope.read(self.paths, **options)

    def rows_or_moments(self, covariance: int | None) -> "Rows | Moments":
        """Open the data as rows, as moments files, or as the matrix of `covariance` samples."""
        from isotrope._api.moments import covariance_moments
        from isotrope._api.saved import as_moments
        from isotrope._io.square import square_matrix

        files = self.listing.files
        if covariance is not None:
            if len(files) > 1 or "missing" in self.options:
                raise click.UsageError("--covariance takes one file, and no --missing.")
            return covariance_moments(*square_matrix(files[0], **self.options), covariance)
        if (merged := as_moments(files)) is None:
            return self.open()
        self.refuse_options("moments files", but="missing")
        return merged

    def are_images(self) -> bool:
        """Whether there is an image among the files."""
        from isotrope._io.formats.images.files import IMAGE_SUFFIXES

        return any(file.suffix.lower() in IMAGE_SUFFIXES for file in self.listing.files)

    def images(self, patch: Any, gray: bool, **cutting: Any) -> "Rows":
        """Open images whole, or as patches of this size, with options of `isotrope.patches`."""
        from isotrope._io.formats.images.files import ImageRows
        from isotrope._io.storage.change_detection import open_unchanged

        self.refuse_options("images", but="missing")
        if patch is not None:
            rows = isotrope.patches(self.paths, patch, gray=gray, **cutting)
        else:
            rows = open_unchanged(self.listing, functools.partial(ImageRows, gray=gray))
        return rows.with_missing(self.options.get("missing"))

    def refuse_options(self, what: str, *, but: str = "") -> None:
        """Refuse reading options, which would have no effect on `what`."""
        if unused := [name for name in self.options if name != but]:
            remedy = Remedy("Leave out", **dict.fromkeys(unused, ...))
            raise IsotropeError(f"An option for reading does not apply to {what}.", remedy)

    def facts(self, source: "Rows | Moments") -> dict[str, str]:
        """Say which files, columns and rows were read as `source`, and which were not."""
        from isotrope._io.storage.change_detection import FileRows

        listing = source.listing if isinstance(source, FileRows) else self.listing
        others = [str(file) for file in listing.passed_over]
        names = f": {listed(others)}" if others else ""
        facts = {"Files": f"{len(listing.files):,} read, {len(others):,} passed over{names}"}
        if self.options.get("transpose"):
            facts["Samples"] = "Columns were taken as samples, as --transpose asks."
        if isinstance(source, isotrope.Moments):
            return facts
        schema = source.schema
        if schema.feature_columns:
            facts["Columns used"] = listed(schema.feature_columns)
        elif schema.vector_name is not None:
            facts["Columns used"] = f"{listed([schema.vector_name])} (vectors)"
        if schema.is_table:
            facts["Columns carried"] = listed(schema.carried_names) or "none"
        if schema.key is not None:
            facts["Array"] = listed([schema.key])
        return facts | omissions(schema.left_out)

    def _format_takes(self, option: str) -> bool:
        from isotrope._io.formats.registry import format_of

        hints = ReadOptions(delimiter=self.options.get("delimiter"), skip=self.options.get("skip"))
        return option in format_of(self.listing.files[0], hints).options


def describe(saved: "Model | Moments", reading: dict[str, str]) -> str:
    """Return the summary, with the facts of the `reading` beside those of the rows."""
    from isotrope._api.summary import data_facts, summarise

    spell = functools.partial(command_spelling, running="fit")
    if isinstance(saved, isotrope.Model):
        summary = summarise(saved, spell=spell)
        facts = summary.facts
    else:
        empty = list(saved.empty_features)
        facts = data_facts(saved.layout, saved.n_samples, saved.scatter.n_dropped, empty, spell)
        facts["Row means"] = "removed" if saved.center_rows else "kept"
    if saved.layout.names:
        reading = {"Columns used": listed(saved.layout.names)} | reading
    facts = facts | reading
    order = ("Kind", "Files", "Rows", "Samples", "Features", *reading, *facts)
    facts = {name: facts[name] for name in order if name in facts}
    if isinstance(saved, isotrope.Model):
        return str(replace(summary, facts=facts))
    return tabulated(facts.items())
