"""`isotrope transform`."""

from pathlib import Path

import click

from isotrope._base.options import Dtype
from isotrope._cli.cluster import Cluster, placement_options
from isotrope._cli.data import Data, data_options
from isotrope._cli.shared_options import (
    ROWS_OUTPUT,
    dtype_option,
    memory_option,
    model_argument,
    output_option,
)
from isotrope._cli.terminal import tell

_EXAMPLES = """\b
Examples:
  isotrope transform model.safetensors shards/ -o small.parquet
  isotrope transform model.safetensors shards/ -o codes.npy --dtype int8
  isotrope transform model.safetensors sales.csv -o - | head
  isotrope transform zca.safetensors photo.jpg -o white.png
  isotrope transform zca.safetensors photos/ -o white/ --format tiff"""


@click.command("transform", epilog=_EXAMPLES)
@model_argument
@output_option(
    f"{ROWS_OUTPUT} For whole images: a .npy, .tif or .png file, or a folder.",
    stream=True,
)
@click.option(
    "--format",
    "image_format",
    type=click.Choice(["npy", "tiff", "png"]),
    help="The format of whole images in a folder. PNG is stretched for viewing.  [default: npy]",
)
@dtype_option(
    help="The type of the outputs. int4 and bit are packed into bytes.  [default: float32, or "
    "float64 for DATA that needs it]"
)
@memory_option
@placement_options
@data_options()
def command(
    model_path: Path,
    data: Data,
    output: Path,
    image_format: str | None,
    dtype: Dtype | None,
    memory: int | None,
    device: str | None,
    cluster: Cluster | None,
) -> None:
    """Reduce or whiten DATA with MODEL, in bounded memory.

    Columns are matched by name, and the others are carried to the output. Every row keeps its
    place, and OUT is replaced only when it is complete.

    A ZCA model of patches whitens image files whole, at any size. Other models of patches cut them
    into a grid, and write a row for each patch.
    """
    from isotrope._api.file_format import load_model
    from isotrope._cli.mapping import write_mapped
    from isotrope._cli.whole_images import whiten_images
    from isotrope._io.write import output_suffix

    model = load_model(model_path)
    if model.layout.kind == "patch" and model.options.rotates_back and data.are_images():
        if device is not None or cluster is not None:
            raise click.UsageError(
                "Whole images are whitened on this machine's CPU. Leave out --device and "
                "--scheduler, or use isotrope.nn.conv2d."
            )
        if dtype is not None:
            raise click.UsageError("--dtype applies to rows. --format chooses for whole images.")
        whiten_images(model, data, output, image_format)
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
