"""The DATA argument and the options for reading it."""

import csv
import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import MISSING, ReadOptions
from isotrope._cli.shared_options import Callback, Decorator, together

if TYPE_CHECKING:
    from isotrope import Moments, Rows
    from isotrope._base.layout import Layout
    from isotrope._io.storage.listing import Listing

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,eE+-]*")


@dataclass(frozen=True)
class Data:
    """The paths that were given, and the options of `isotrope.read` that were given with them."""

    paths: tuple[str, ...]
    options: dict[str, Any]

    @functools.cached_property
    def listing(self) -> "Listing":
        from isotrope._io.storage.listing import list_files

        return list_files(self.paths)

    def open(self, expected: "Layout | None" = None) -> "Rows":
        """Open the data as rows.

        For a model whose samples have the layout `expected`, images are read as its own were:
        in grey if it is grey, and cut into a grid of patches if it is a model of patches.
        """
        from isotrope._io.read import read

        if expected is not None and len(expected.shape) >= 2 and self.are_images():
            gray = len(expected.shape) == 2
            if expected.kind == "patch":
                return self.patches((expected.shape[0], expected.shape[1]), gray=gray)
            return self.images(gray=gray)
        options = dict(self.options)
        if expected is not None and self._header_looks_like_data(expected):
            options.setdefault("header", True)
        if expected is not None and expected.axis is not None and not self._format_takes("keep"):
            options.setdefault("axis", expected.axis)
        return read(self.paths, **options)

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

    def images(self, *, gray: bool) -> "Rows":
        """Open image files as one sample each."""
        from isotrope._io.formats.images.files import ImageRows
        from isotrope._io.storage.change_detection import open_unchanged

        self.refuse_options("images", but="missing")
        rows = open_unchanged(self.listing, functools.partial(ImageRows, gray=gray))
        return rows.with_missing(self.options.get("missing"))

    def patches(self, size: int | tuple[int, int], **cutting: Any) -> "Rows":
        """Open image files as patches. `cutting` holds options of `isotrope.patches`."""
        from isotrope._io.patches import patches

        self.refuse_options("images", but="missing")
        rows = patches(self.paths, size, **cutting)
        return rows.with_missing(self.options.get("missing"))

    def refuse_options(self, what: str, *, but: str = "") -> None:
        """Refuse reading options, which would have no effect on `what`."""
        if unused := [name for name in self.options if name != but]:
            remedy = Remedy("Leave out", **dict.fromkeys(unused, ...))
            raise IsotropeError(f"An option for reading does not apply to {what}.", remedy)

    def _header_looks_like_data(self, expected: "Layout") -> bool:
        """Whether the model's columns are named by numbers, as wavelengths and years are."""
        if "transpose" in self.options or not any(map(_NUMBER.fullmatch, expected.names or ())):
            return False
        return self._format_takes("header")

    def _format_takes(self, option: str) -> bool:
        from isotrope._io.formats.registry import format_of

        hints = ReadOptions(delimiter=self.options.get("delimiter"), skip=self.options.get("skip"))
        return option in format_of(self.listing.files[0], hints).options


def _split_names(_context: object, _option: object, lists: tuple[str, ...]) -> list[str] | None:
    """Read each list as a line of CSV, so that quotes protect a comma in a name."""
    if not lists:
        return None
    return [name for row in csv.reader(lists, skipinitialspace=True) for name in row]


_NAMES: dict[str, Any] = {"metavar": "A,B", "multiple": True, "callback": _split_names}
# Each is passed to `isotrope.read` under its own name, if it is given.
_READING: dict[str, dict[str, Any]] = {
    "--columns": {
        **_NAMES,
        "help": 'Use only these columns as features: names, patterns ("nm_*") or ranges (Jan:Dec). '
        "Can be repeated. Put a name that holds a comma in double quotes, as in CSV.",
    },
    "--keep": {
        **_NAMES,
        "help": "Copy these columns to the output, and leave them out of the PCA.",
    },
    "--rows": {
        "metavar": "FIRST:LAST",
        "help": "The lines of a table that are samples, counted from 1, such as 4: or 2:30.",
    },
    "--missing": {
        "type": click.Choice(MISSING),
        "help": "What to do with missing values: stop, drop their rows, fill them in, or estimate "
        "them from the rest of the row (iterative, which needs -k).  [default: as the model was "
        "fitted, or else error]",
    },
    "--na": {**_NAMES, "help": 'More cell values that mean missing, such as -999 or "<*".'},
    "--transpose": {"is_flag": True, "help": "Each column of the file is a sample."},
    "--encoding": {"metavar": "NAME", "help": "The encoding of a text file."},
    "--delimiter": {"metavar": "CHAR", "help": "The character between the cells of a text file."},
    "--decimal": {"metavar": "CHAR", "help": "The decimal mark: a point or a comma."},
    "--skip": {"metavar": "N", "type": int, "help": "The number of lines above the header."},
    "--header/--no-header": {"help": "Whether the first line names the columns."},
    "--sheet": {"metavar": "NAME", "help": "The sheet of a workbook."},
    "--key": {
        "metavar": "NAME",
        "help": "The array in a .npz, safetensors, MATLAB or HDF5 file, or the AnnData layer.",
    },
    "--axis": {
        "metavar": "N",
        "type": int,
        "help": "The axis of an array that holds the features: 0 is the first and -1 the last. "
        "All other axes count samples. A model remembers it.",
    },
}


def data_options(*, required: bool = True) -> Decorator:
    """Add DATA and the reading options, which are passed together as `data`, a `Data`.

    Put it last among a command's decorators, so that its options come last in the help.
    """

    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def gathered(paths: tuple[str, ...], **arguments: Any) -> None:
            names = (flag.split("/")[0].removeprefix("--").replace("-", "_") for flag in _READING)
            given = {name: value for name in names if (value := arguments.pop(name)) is not None}
            data = Data(paths, given)
            if not paths:
                data.refuse_options("a command without DATA")
            callback(data=data, **arguments)

        options = (click.option(flag, default=None, **rest) for flag, rest in _READING.items())
        metavar = "DATA..." if required else "[DATA...]"
        argument = click.argument("paths", metavar=metavar, nargs=-1, required=required)
        return together(argument, *options)(gathered)

    return decorate
