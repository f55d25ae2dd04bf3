"""The file formats, their suffixes, and the reading options that each takes."""

import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from pkgutil import resolve_name

from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.options import ReadOptions
from isotrope._core.rows import Rows
from isotrope._io.formats.images.files import IMAGE_SUFFIXES
from isotrope._io.formats.parse_errors import mistaken_format
from isotrope._io.storage.atomic import first_bytes

_TABLE = ("columns", "keep", "transpose", "na", "decimal")
_SHEET = (*_TABLE, "rows", "skip", "header")
_VECS_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
BENCHMARK_TYPES = _VECS_TYPES | {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1"}
# A workbook is a compound file, a zip archive, or bare records from the earliest Excels.
_WORKBOOK_STARTS = (b"\xd0\xcf\x11\xe0", b"PK\3\4", b"\t\0\4\0", b"\t\2", b"\t\4", b"\t\x08")


@dataclass(frozen=True)
class Format:
    """A kind of file. `opener` is a module:name, imported when such a file is read.

    It is called with the path and the options, and returns `Rows` or a `Table`.
    """

    title: str
    opener: str
    suffixes: tuple[str, ...]
    options: tuple[str, ...] = ()

    def check(self, options: ReadOptions, path: Path) -> None:
        """Refuse an option that would have no effect."""
        for field in fields(options):
            if field.name not in self.options and getattr(options, field.name) != field.default:
                raise IsotropeError(
                    f"An option for reading does not apply to {self.title} files, such as {path}.",
                    Remedy("Leave out", **{field.name: ...}),
                )

    def open(self, path: Path, options: ReadOptions) -> Rows:
        """Open one file."""
        opened = resolve_name(f"isotrope._io.formats.{self.opener}")(path, options)
        if isinstance(opened, Rows):
            return opened
        from isotrope._io.tables.rows import file_rows

        return file_rows(opened, options)


TEXT = Format(
    "text",
    "text_reader:open_rows",
    (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data", ".asc", ".vec", ""),
    (*_SHEET, "encoding", "delimiter"),
)
# Images have no opener for one file: each is a sample, so they are opened together.
IMAGES = Format("image", "", tuple(sorted(IMAGE_SUFFIXES)))
PARQUET = Format("Parquet", "parquet:ParquetTable", (".parquet", ".pq", ".parq"), _TABLE)
_FORMATS = (
    TEXT,
    IMAGES,
    PARQUET,
    Format("JSON Lines", "json_lines:JsonTable", (".jsonl", ".ndjson"), (*_TABLE, "encoding")),
    Format("Arrow", "arrow:ArrowTable", (".arrow", ".arrows", ".feather", ".ipc"), _TABLE),
    Format(
        "Excel", "excel:open_rows", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (*_SHEET, "sheet")
    ),
    Format("SPSS and Stata", "spss:open_rows", (".sav", ".zsav", ".dta"), (*_TABLE, "encoding")),
    Format(".npy", "npy:NpyFile", (".npy",), ("transpose",)),
    Format(".npz", "npy:NpzFile", (".npz",), ("transpose", "key")),
    Format("safetensors", "flat:SafetensorsFile", (".safetensors",), ("transpose", "key")),
    # Each is a format of its own, so that a benchmark's neighbours are never taken for its vectors.
    *(Format(name, "flat:BenchmarkFile", (name,)) for name in BENCHMARK_TYPES),
    Format("idx", "flat:IdxFile", (".idx",)),
    Format("MATLAB", "matlab:open_rows", (".mat",), ("transpose", "key")),
    Format(
        "HDF5",
        "hdf5:open_rows",
        (".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4"),
        ("transpose", "key", "columns"),
    ),
)
_BY_SUFFIX = {suffix: kind for kind in _FORMATS for suffix in kind.suffixes}
ARRAY_SUFFIXES = {suffix for suffix, kind in _BY_SUFFIX.items() if "key" in kind.options} | {".npy"}


def format_of(path: Path, options: ReadOptions) -> Format:
    """Return the format that the suffix names. With a delimiter, any other suffix means text.

    Text is judged by its content too, because nearly anything can be split into cells.
    """
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if re.search(r"([-._]idx\d-\w+|\.idx\d)(\.gz)?$", name):  # As in train-images-idx3-ubyte.
        suffix = ".idx"
    kind = _BY_SUFFIX.get(suffix, TEXT)
    if kind is TEXT or suffix == ".xls":
        head = first_bytes(path, 1024)
        with suppress(zlib.error):  # Unless it is gzipped.
            head = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, 1024)
        if mistake := mistaken_format(path, b"" if options.skip else head, suffix):
            raise mistake
        if suffix not in _BY_SUFFIX and options.delimiter is None:
            usual = ", ".join(known.suffixes[0] for known in _FORMATS if known is not IMAGES)
            raise IsotropeError(
                f"{path} has no suffix that isotrope reads, such as {usual} or an image's.",
                Remedy("If it is a table in text, with a row for each sample, give", delimiter=...),
                "If it holds other data, convert them. Otherwise name the data files alone.",
            )
        # Instruments and web sites give text this suffix, so that Excel opens it.
        if suffix != ".xls" or not head.startswith(_WORKBOOK_STARTS):
            return TEXT
    # Spark writes part-0.gz.parquet, and some tools part-0.parquet.gz, for inner compression.
    if name.endswith(".gz") and suffix not in (".jsonl", ".ndjson", ".idx", ".parquet"):
        raise IsotropeError(f"{path} is gzipped.", "Unpack it first.")
    return kind
