"""`isotrope export`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from isotrope._cli.shared_options import model_argument, output_option
from isotrope._cli.terminal import tell

if TYPE_CHECKING:
    from isotrope._export import Format

_EXAMPLES = """\b
Examples:
  isotrope export model.safetensors -o model.onnx
  isotrope export model.safetensors --to faiss -o model.vt
  isotrope export model.safetensors --to sentence-transformers -o reducer"""

_HOW_TO_LOAD = {
    "onnx": "Load it with onnxruntime.InferenceSession. On CUDA, set use_tf32 to 0.",
    "faiss": "Load it with faiss.read_VectorTransform, then call its set_is_orthonormal().",
    "sentence-transformers": "Load it with Dense.load, and append it to your encoder.float().",
}


@click.command("export", epilog=_EXAMPLES)
@model_argument
@click.option(
    "--to",
    type=click.Choice(list(_HOW_TO_LOAD), case_sensitive=False),
    help="The format. A PATH that ends in .onnx, .faiss or .vt needs none.",
)
@output_option("The file to write, or a new folder for sentence-transformers.", "PATH", kind=None)
def command(model_path: Path, to: "Format | None", output: Path) -> None:
    """Convert MODEL's transform for ONNX, faiss or sentence-transformers.

    Row centring and scaling are included. The export matches isotrope transform within 1e-4, or
    is refused with the reason.
    """
    from isotrope._api.file_format import load_model
    from isotrope._export import export, format_for

    chosen = format_for(output, to)
    export(load_model(model_path), output, chosen)
    tell(f"Wrote {output}. {_HOW_TO_LOAD[chosen]}")
