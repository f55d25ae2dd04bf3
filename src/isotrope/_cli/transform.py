"""`isotrope transform`, `inverse` and `impute`. Their work is in `mapping`, which loads NumPy."""

from pathlib import Path
from typing import Any

import click

from isotrope._base.errors import IsotropeError
from isotrope._base.options import Dtype
from isotrope._base.wording import counted
from isotrope._cli.command import Output, command, load_model, option
from isotrope._cli.data import Data
from isotrope._cli.options import DATA, MEMORY, MODEL, RESOURCES, TABLE, TABLE_HELP, dtype_option
from isotrope._cli.terminal import tell

_OUT = option("-o --output OUT", TABLE_HELP, type=TABLE, required=True)


@command(
    "transform model.safetensors sales.csv -o scores.csv",
    "transform model.safetensors shards/ -o codes.parquet --dtype int8",
    "transform zca.safetensors photo.jpg -o white.png",
    "transform zca.safetensors photos/ -o white/ --format tiff",
)
@MODEL
@option(
    "-o --output OUT",
    f"{TABLE_HELP} For whole images: a .npy, .tif or .png file, or a folder.",
    type=Output("data", stream=True, folder=True),
    required=True,
)
@option(
    "--format",
    "The format of whole images in a folder. PNG is rescaled for viewing.  [default: npy]",
    type=click.Choice(["npy", "tiff", "png"]),
)
@dtype_option(
    "The type of the outputs. int4, bit and pq are packed into bytes.  [default: float32, or "
    "float64 if DATA needs it]"
)
@RESOURCES
@DATA
def transform(
    model_path: Path,
    data: Data,
    output: Path,
    format: str | None,
    dtype: Dtype | None,
    **resources: Any,
) -> None:
    """Reduce or whiten DATA with MODEL. DATA may be larger than memory.

    The features are found by name, and all other columns are copied to the output. The rows stay
    in order, and OUT is replaced only when the new file is complete.

    A ZCA model of image patches whitens whole images of any size. Any other model of patches cuts
    each image into a grid, and writes one row for each patch.
    """
    from isotrope._cli.mapping import write_mapped

    model = load_model(model_path)
    if model.layout.kind == "patch" and model.options.rotates_back and data.are_images():
        if resources["device"] is not None or data.cluster is not None:
            raise click.UsageError(
                "Whole images are whitened on this machine's CPU. Leave out --device and "
                "--scheduler, or use isotrope.nn.conv2d."
            )
        if dtype is not None:
            raise click.UsageError("--dtype applies to rows. For whole images, use --format.")
        from isotrope._io.formats.images.writing import write_images

        data.refuse_options("whole images")
        count = write_images(data.paths, model.transform_image, output, format)
        tell(f"Wrote {counted(count, 'whitened image')} to {output}")
        return
    if format:
        raise click.UsageError(
            "--format applies to images and a ZCA model of patches. Here the suffix of OUT decides."
        )
    rows, encoder = data.open_like(model.layout), model.encoder(dtype)
    write_mapped(encoder, rows, output, cluster=data.cluster, **resources)
    if dtype is None and rows.dtype == "float16":
        tell(
            f"A row took {2 * rows.layout.size:,} bytes in float16, and now takes "
            f"{4 * encoder.target.size:,} in float32.\n"
            "Add --dtype float16 to halve that, or use isotrope shrink for a budget of bytes."
        )


@command(
    "transform model.safetensors sales.csv -o scores.csv",
    "inverse model.safetensors scores.csv -o restored.csv",
)
@MODEL
@_OUT
@dtype_option("The type that DATA was written in, where the file does not show it.")
@MEMORY
@DATA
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
    rows = data.open_like(model.backward.source)
    write_mapped(model.decoder(rows, dtype), rows, output, memory)


@command(
    "fit survey.csv -o model.safetensors -k 5 --scale std --missing iterative",
    "impute model.safetensors survey.csv -o filled.csv",
)
@MODEL
@_OUT
@DATA
def impute(model_path: Path, data: Data, output: Path) -> None:
    """Write DATA with its missing values filled in by MODEL. DATA may be larger than memory.

    Each missing cell gets its most likely value given the rest of its row, or its column's mean if
    MODEL was fitted with --missing mean. All other cells, and the order of the columns, stay.
    """
    from isotrope._cli.mapping import write_imputed

    model = load_model(model_path)
    write_imputed(model, data.open_like(model.layout), output)
