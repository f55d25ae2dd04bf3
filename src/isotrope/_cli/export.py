"""`isotrope export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isotrope._cli.shared_options import dtype_option, model_argument, output_option
from isotrope._cli.terminal import tell

if TYPE_CHECKING:
    from isotrope._export import Format

_EXAMPLES = """\b
Examples:
  isotrope export model.safetensors -o model.onnx
  isotrope export model.safetensors --to faiss -o model.vt
  isotrope export model.safetensors --to faiss-index --dtype int8 -o model.index
  isotrope export model.safetensors --to sentence-transformers -o reducer"""

_HOW_TO_LOAD = {
    "onnx": "Load it with onnxruntime.InferenceSession. On CUDA, set use_tf32 to 0.",
    "faiss": "Load it with faiss.read_VectorTransform, then call its set_is_orthonormal().",
    "faiss-index": "Load it with faiss.read_index, then add and search the original vectors.",
    "sentence-transformers": "Load it with SentenceTransformer, and extend encoder.float() by it.",
}


@click.command("export", epilog=_EXAMPLES)
@model_argument
@click.option(
    "--to",
    type=click.Choice(list(_HOW_TO_LOAD), case_sensitive=False),
    help="The format. A PATH that ends in .onnx, .faiss, .vt or .index needs none.",
)
@dtype_option(help="What ONNX outputs, or what the faiss index stores.  [default: float32]")
@click.option(
    "--metric",
    type=click.Choice(["dot", "euclidean"]),
    help="How the faiss index compares.  [default: dot if normalised or not centred]",
)
@output_option("The file to write, or a new folder for sentence-transformers.", "PATH", kind=None)
def command(model_path: Path, to: "Format | None", output: Path, **chosen: Any) -> None:
    """Convert MODEL's transform for ONNX, faiss or sentence-transformers.

    Every step is included. The export matches isotrope transform within 1e-4, or is refused
    with the reason.
    """
    from isotrope._api.saved import load_model
    from isotrope._export import export, format_for

    format = format_for(output, to)
    export(load_model(model_path), output, format, **chosen)
    tell(f"Wrote {output}. {_HOW_TO_LOAD[format]}")
