"""`isotrope transform`, `inverse` and `impute`. Their work is in `mapping`, which loads NumPy."""

from pathlib import Path
from typing import Any

import click

from isotrope._base.errors import IsotropeError
from isotrope._base.options import Dtype
from isotrope._base.wording import counted
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import (
    ROWS_OUTPUT,
    dtype_option,
    load_model,
    memory_option,
    model_argument,
    output_option,
    placement_options,
    rows_output_option,
)
from isotrope._cli.terminal import tell


@click.command(
    epilog="""\b
Examples:
  isotrope transform model.safetensors sales.csv -o scores.csv
  isotrope transform model.safetensors shards/ -o codes.parquet --dtype int8
  isotrope transform zca.safetensors photo.jpg -o white.png
  isotrope transform zca.safetensors photos/ -o white/ --format tiff"""
)
@model_argument
@output_option(
    f"{ROWS_OUTPUT} For whole images: a .npy, .tif or .png file, or a folder.", stream=True
)
@click.option(
    "--format",
    "image_format",
    type=click.Choice(["npy", "tiff", "png"]),
    help="The format of whole images in a folder. PNG is rescaled for viewing.  [default: npy]",
)
@dtype_option(
    help="The type of the outputs. int4, bit and pq are packed into bytes.  [default: float32, or "
    "float64 if DATA needs it]"
)
@memory_option
@placement_options
@data_options()
def transform(
    model_path: Path,
    data: Data,
    output: Path,
    image_format: str | None,
    dtype: Dtype | None,
    memory: int | None,
    device: str | None,
    cluster: Any,
) -> None:
    """Reduce or whiten DATA with MODEL. DATA may be larger than memory.

    The features are found by name, and all other columns are copied to the output. The rows stay
    in order, and OUT is replaced only when the new file is complete.

    A ZCA model of image patches whitens whole images of any size. Any other model of patches cuts
    each image into a grid, and writes one row for each patch.
    """
    from isotrope._cli.mapping import write_mapped
    from isotrope._io.write import output_suffix

    model = load_model(model_path)
    if model.layout.kind == "patch" and model.options.rotates_back and data.are_images():
        if device is not None or cluster is not None:
            raise click.UsageError(
                "Whole images are whitened on this machine's CPU. Leave out --device and "
                "--scheduler, or use isotrope.nn.conv2d."
            )
        if dtype is not None:
            raise click.UsageError("--dtype applies to rows. For whole images, use --format.")
        from isotrope._io.formats.images.writing import write_images

        data.refuse_options("whole images")
        count = write_images(data.paths, model.transform_image, output, image_format)
        tell(f"Wrote {counted(count, 'whitened image')} to {output}")
        return
    if image_format:
        raise click.UsageError(
            "--format applies to images and a ZCA model of patches. Here the suffix of OUT decides."
        )
    output_suffix(output)
    rows, encoder = data.open(model.layout), model.encoder(dtype)
    write_mapped(encoder, rows, output, model.options.missing, memory, device, cluster)
    if dtype is None and rows.dtype == "float16":
        tell(
            f"A row took {2 * rows.layout.size:,} bytes in float16, and now takes "
            f"{4 * encoder.target.size:,} in float32.\n"
            "Add --dtype float16 to halve that, or use isotrope shrink for a budget of bytes."
        )


@click.command(
    epilog="""\b
Examples:
  isotrope transform model.safetensors sales.csv -o scores.csv
  isotrope inverse model.safetensors scores.csv -o restored.csv"""
)
@model_argument
@rows_output_option(ROWS_OUTPUT)
@dtype_option(help="The type that DATA was written in, where the file does not show it.")
@memory_option
@data_options()
def inverse(
    model_path: Path, data: Data, output: Path, dtype: Dtype | None, memory: int | None
) -> None:
    """Map DATA, which `isotrope transform` wrote, back to the features of MODEL.

    The result lacks the components that MODEL did not keep, and each row's own mean if it was
    fitted with --center-rows. int8, int4 and pq are decoded, to a typical length if MODEL
    normalises. Bits and normalised floats cannot be mapped back.
    """
    from isotrope._cli.mapping import write_mapped

    model = load_model(model_path)
    if model.layout.kind == "patch" and data.are_images():
        raise IsotropeError(
            "A picture cannot be mapped back.",
            "Give the .npy, Parquet or CSV file of transformed patches.",
        )
    rows = data.open(model.backward.source)
    write_mapped(model.decoder(rows, dtype), rows, output, model.options.missing, memory)


@click.command(
    epilog="""\b
Examples:
  isotrope fit survey.csv -o model.safetensors -k 5 --scale std --missing iterative
  isotrope impute model.safetensors survey.csv -o filled.csv"""
)
@model_argument
@rows_output_option(ROWS_OUTPUT)
@data_options()
def impute(model_path: Path, data: Data, output: Path) -> None:
    """Write DATA with its missing values filled in by MODEL. DATA may be larger than memory.

    Each missing cell gets its most likely value given the rest of its row, or its column's mean if
    MODEL was fitted with --missing mean. All other cells, and the order of the columns, stay.
    """
    from isotrope._cli.mapping import write_imputed

    model = load_model(model_path)
    write_imputed(model, data.open(model.layout), output)
