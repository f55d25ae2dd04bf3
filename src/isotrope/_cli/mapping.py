"""Write what a model makes of DATA: mapped rows, filled rows, or whole whitened images."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from isotrope._api.impute import imputed_blocks
from isotrope._api.map import Map
from isotrope._api.model import Model
from isotrope._backends import backend_of, output_type
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Layout
from isotrope._base.options import Missing
from isotrope._base.progress import progress_bar
from isotrope._base.wording import counted
from isotrope._cli.cluster import Cluster
from isotrope._cli.data import Data
from isotrope._cli.facts import omissions
from isotrope._cli.terminal import aligned, listed, tell
from isotrope._core.device import on_device
from isotrope._core.missing import missing_policy
from isotrope._core.rows import Block, EditedRows, Omission, Rows, Schema, Wanted, rows_per_block
from isotrope._io.formats.images.files import WRITTEN_SUFFIXES, stack_of_file, write_image
from isotrope._io.formats.images.pixels import common_format
from isotrope._io.matching import matched
from isotrope._io.patches import list_images
from isotrope._io.storage.atomic import (
    check_replaceable,
    draft_folder,
    move_into_place,
    sync_folder,
)
from isotrope._io.storage.listing import identity
from isotrope._io.storage.location import STANDARD_STREAM, below_common_folder, locate
from isotrope._io.tables.results import output_names
from isotrope._io.target import refuse_overwrite
from isotrope._io.write import Write, output_suffix, write_rows

_IMAGE_SUFFIXES = {"npy": (".npy",), "tiff": (".tif", ".tiff"), "png": (".png",)}
_FATES = {
    "drop": "written as missing",
    "mean": "filled in with the fitted means",
    "iterative": "completed from the other cells",
}


def write_mapped(
    transform: Map,
    rows: Rows,
    output: Path,
    remembered: Missing,
    memory: int | None,
    device: str | None = None,
    cluster: Cluster | None = None,
) -> None:
    """Write the results for `rows`, and say what was written."""
    rows = matched(_with_unnamed_features(rows, transform.source), transform.source)
    missing = missing_policy(rows, remembered)
    reports: list[tuple[int, Sequence[Omission]]] = []
    stream = partial(_stream, transform, missing, memory, device)

    def produce(write: Write) -> None:
        reports.extend(cluster.relay(stream, rows, write) if cluster else [stream(rows, write)])

    dtype = transform.output_type(rows.dtype)
    written = write_rows(output, rows.schema, transform.target, dtype, produce, rows.n_rows)
    left_out = [omission for _, found in reports for omission in found]
    _tell_written(rows, output, written, transform.target, left_out)
    if incomplete := sum(count for count, _ in reports):
        fate = _FATES[missing]
        tell(
            f"{counted(incomplete, 'incomplete row')} {'were' if incomplete > 1 else 'was'} {fate}."
        )


def _tell_written(
    rows: Rows, output: Path, written: int, layout: Layout, left_out: Sequence[Omission]
) -> None:
    """Say what was written, and what of `rows` was not."""
    place = "standard output" if output == STANDARD_STREAM else output
    width = counted(layout.size, "value")
    tell(f"Wrote {counted(written, 'row')} of {width} to {place}")
    if left_out:
        tell(aligned(omissions(left_out)))
    if rows.carried_names and output_suffix(output) == ".npy":
        tell(
            f"A .npy file cannot hold the carried columns ({listed(rows.carried_names)}). "
            "Write .parquet or .csv to keep them."
        )


def _stream(
    transform: Map,
    missing: Missing,
    memory: int | None,
    device: str | None,
    rows: Rows,
    write: Write,
) -> tuple[int, Sequence[Omission]]:
    """Pass the results to `write`, and return the number of incomplete rows and those left out."""
    incomplete: list[int] = []

    def count_incomplete(_source: Rows, block: Block) -> Block:
        in_row, in_feature = backend_of(block.values).find(block.values, np.isnan)
        incomplete.append(len(np.unique(in_row[~np.isin(in_feature, transform.preprocess.empty)])))
        return block

    watched = rows if missing == "error" else EditedRows(rows, count_incomplete)
    watched = watched.with_missing(missing)
    transform.stream(on_device(watched, device), write, memory)
    return sum(incomplete), rows.schema.left_out


def _with_unnamed_features(rows: Rows, layout: Layout) -> Rows:
    """Find features that have no names in a table of our own, where numbers may be carried too."""
    if layout.names is not None or rows.layout.names is None:
        return rows
    written = output_names(layout)
    return rows.with_columns(Wanted(written)) if set(written) <= set(rows.layout.names) else rows


def write_imputed(model: Model, rows: Rows, output: Path) -> None:
    """Write `rows` with their missing values filled in, and say how many there were."""
    n_filled = 0
    rows = matched(_with_unnamed_features(rows, model.layout), model.layout)
    is_text = output_suffix(output).startswith((".csv", ".tsv"))
    spelled = rows.with_columns(Wanted(spelling=True)) if is_text else rows

    def produce(write: Write) -> None:
        nonlocal n_filled
        for block, count in imputed_blocks(model.preprocess.for_rows(rows), spelled):
            if rows.dtype.kind in "iu" and (abs(block.values) > 2**53).sum():
                raise IsotropeError(
                    "The features hold integers that would lose their last digits beside "
                    "fractions.",
                    "Subtract a starting value from them, and fit again.",
                )
            write(block)
            n_filled += count

    layout, dtype = replace(model.layout, names=rows.layout.names), output_type(rows.dtype)
    written = write_rows(
        output, _with_final_types(rows), layout, dtype, produce, rows.n_rows, completes=True
    )
    _tell_written(rows, output, written, layout, rows.schema.left_out)
    tell(f"Filled {counted(n_filled, 'missing cell')}.")


def _with_final_types(rows: Rows) -> Schema:
    """Return the rows' schema, with floats in the place of integers with missing values."""
    if not (types := dict(rows.schema.column_types or {})) or rows.schema.vector_name:
        return rows.schema
    import pyarrow as pa

    names = rows.layout.names or rows.schema.feature_columns or ()
    if whole := {index for index, name in enumerate(names) if pa.types.is_integer(types[name])}:
        # Where another file of the data set has fractions, this one's type cannot stay either.
        types |= {names[index]: pa.float64() for index in whole & _not_whole(rows)}
    return replace(rows.schema, column_types=types)


def _not_whole(rows: Rows) -> set[int]:
    found = np.full(rows.layout.size, not rows.repeatable)
    for block in rows.blocks(rows_per_block(rows)) if rows.repeatable else ():
        found |= (block.values != block.values.round()).any(axis=0)  # True of NaN too.
    return set(np.flatnonzero(found).tolist())


def whiten_images(model: Model, data: Data, output: Path, image_format: str | None) -> None:
    """Write every image, or none. An output without a suffix is a folder."""
    data.refuse_options("whole images")
    files = list_images(data.paths).files
    # One filter cannot suit values on two scales.
    common_format([stack_of_file(file) for file in files], gray=False)
    if output != STANDARD_STREAM and (output.is_dir() or not output.suffix):
        names = _relative_names(files, data.paths, _IMAGE_SUFFIXES[image_format or "npy"][0])
        _check_folder(output, names, data.paths)
        _write_folder(model, names, output)
    else:
        _check_file(output, len(files), image_format)
        write_image(output, model.transform_image(files[0]))
    tell(f"Wrote {counted(len(files), 'whitened image')} to {output}")


def _check_file(output: Path, count: int, image_format: str | None) -> None:
    if count > 1:
        raise IsotropeError(
            f"{count:,} whole images cannot be written to the one file {output}.",
            Remedy("Name a folder, without a suffix, and choose the files' type with", format=...),
        )
    if output.suffix.lower() not in WRITTEN_SUFFIXES:
        raise IsotropeError(
            f"A whole image cannot be written to {output}.",
            "End the name in .npy or .tif for the values, or in .png for a picture to view.",
        )
    if image_format and output.suffix.lower() not in _IMAGE_SUFFIXES[image_format]:
        remedy = Remedy("Change its suffix, or leave out", format=...)
        raise IsotropeError(f"{output} is not the name of a {image_format} file.", remedy)


def _relative_names(files: Sequence[Path], given: Sequence[str], suffix: str) -> dict[Path, Path]:
    """Map each output's path within its folder to its input."""
    inside = [folder / "file" for folder in map(locate, given) if folder.is_dir()]
    taken: dict[str, tuple[Path, Path]] = {}
    for file, names in zip(files, below_common_folder([*files, *inside]), strict=False):
        name = Path(*names).with_suffix(suffix)
        # Many file systems take names that differ only in case or in Unicode form as one.
        key = unicodedata.normalize("NFC", str(name)).casefold()
        if key in taken:
            raise IsotropeError(
                f"{taken[key][1]} and {file} would both be written as {name}.",
                "Rename one of them, or leave it out.",
            )
        taken[key] = name, file
    return dict(taken.values())


def _check_folder(folder: Path, names: dict[Path, Path], given: Sequence[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise IsotropeError(f"{folder} is a file, not a folder.", "Choose another name.")
    inputs = {identity(file): file for file in names.values()}
    for target in (folder / name for name in names):
        refuse_overwrite(target, inputs.get(identity(target)))
        check_replaceable(target, "data")
    refuse_overwrite(folder / next(iter(names)), given)


def _write_folder(model: Model, names: dict[Path, Path], folder: Path) -> None:
    """Write into a hidden folder first, since damage may show only when an image is decoded."""
    place = folder if folder.is_dir() else folder.parent
    with (
        draft_folder(place) as drafts,
        progress_bar("Whitening", len(names), "images") as advance,
    ):
        for name, file in names.items():
            (drafts / name).parent.mkdir(parents=True, exist_ok=True)
            write_image(drafts / name, model.transform_image(file))
            advance(1)
        for name in names:
            move_into_place(drafts / name, folder / name)
    for changed in {place, *(folder / parent for name in names for parent in name.parents)}:
        sync_folder(changed)
