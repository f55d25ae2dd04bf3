"""The arguments and options that several commands share."""

import csv
import functools
from pathlib import Path

import click

from isotrope._base.options import DTYPES, MISSING, parse_memory
from isotrope._cli.command import Location, Output, option, together

POSITIVE = click.IntRange(min=1)
TABLE = Output("data", stream=True, table=True)
TABLE_HELP = 'A .parquet, .npy, .csv or .tsv file, or "-" for CSV on standard output.'


def _bytes(_context: object, _option: object, size: str | None) -> int | None:
    # As the option's type, parse_memory would lose its message in click 8.2.
    return None if size is None else parse_memory(size)


def _split_names(_context: object, _option: object, lists: tuple[str, ...]) -> list[str] | None:
    """Read each list as a line of CSV, so that quotes protect a comma in a name."""
    names = [name for row in csv.reader(lists, skipinitialspace=True) for name in row]
    return names if lists else None


dtype_option = functools.partial(option, "--dtype", type=click.Choice(DTYPES))
_list_option = functools.partial(option, multiple=True, callback=_split_names)

MODEL = click.argument(
    "model_path", metavar="MODEL", type=Location(exists=True, dir_okay=False, path_type=Path)
)
JSON = option("--json", "Print the results as JSON.")
MEMORY = option("--memory SIZE", "Limit the memory used, as in 500MB or 2GB.", callback=_bytes)
COVARIANCE = option(
    "--covariance N",
    "DATA is the covariance or correlation matrix of N samples. One triangle is enough.",
    type=click.IntRange(min=2),
)
RESOURCES = together(
    MEMORY,
    option("--device NAME", "Compute on this torch device, such as cuda."),
    option(
        "--scheduler ADDRESS",
        "Spread the files over a Dask cluster whose workers can read the same paths or URLs.",
    ),
)
# Each is passed to `isotrope.read` under its own name, if it is given.
READING = together(
    _list_option(
        "--columns A,B",
        'Use only these columns as features: names, patterns ("nm_*") or ranges (Jan:Dec). '
        "Can be repeated. Put a name that holds a comma in double quotes, as in CSV.",
    ),
    _list_option("--keep A,B", "Copy these columns to the output, and leave them out of the PCA."),
    option(
        "--rows FIRST:LAST",
        "The lines of a table that are samples, counted from 1, such as 4: or 2:30.",
    ),
    option(
        "--missing",
        "What to do with missing values: stop, drop their rows, fill them in, or estimate them "
        "from the rest of the row (iterative, which needs -k).  [default: as the model was "
        "fitted, or else error]",
        type=click.Choice(MISSING),
    ),
    _list_option("--na A,B", 'More cell values that mean missing, such as -999 or "<*".'),
    option("--transpose", "Each column of the file is a sample.", default=None),
    option("--encoding NAME", "The encoding of a text file."),
    option("--delimiter CHAR", "The character between the cells of a text file."),
    option("--decimal CHAR", "The decimal mark: a point or a comma."),
    option("--skip N", "The number of lines above the header.", type=int),
    option("--header/--no-header", "Whether the first line names the columns.", default=None),
    option("--sheet NAME", "The sheet of a workbook."),
    option(
        "--key NAME", "The array in a .npz, safetensors, MATLAB or HDF5 file, or the AnnData layer."
    ),
    option(
        "--axis N",
        "The axis of an array that holds the features: 0 is the first and -1 the last. "
        "All other axes count samples. A model remembers it.",
        type=int,
    ),
)
# It goes last among a command's decorators, so that its options come last in the help.
DATA = together(click.argument("paths", metavar="DATA...", nargs=-1, required=True), READING)
