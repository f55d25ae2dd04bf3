"""The folder of a sentence-transformers `Dense` module, for `Dense.load`.

It is two plain files, so writing it needs neither torch nor sentence-transformers.
"""

import json
from pathlib import Path

import safetensors.numpy

from isotrope._atomic import StrPath, atomic_write, draft_folder, sync_folder
from isotrope._errors import IsotropeError
from isotrope._export.linear import matrix_and_bias
from isotrope._model import Model


def write_dense_module(model: Model, path: StrPath) -> None:
    matrix, bias = matrix_and_bias(model, "sentence-transformers")
    config = {
        "in_features": matrix.shape[1],
        "out_features": matrix.shape[0],
        "bias": True,
        # Unless told otherwise, Dense applies tanh.
        "activation_function": "torch.nn.modules.linear.Identity",
    }
    files = {
        "config.json": json.dumps(config, indent=2).encode(),
        "model.safetensors": safetensors.numpy.save({"linear.weight": matrix, "linear.bias": bias}),
    }
    try:
        _write_folder(path, files)
    except OSError as error:
        raise IsotropeError(
            f"Could not write {path}: {error.strerror or error}.\n"
            "Nothing was replaced. Choose a place that exists, is writable and has room."
        ) from error


def _write_folder(path: StrPath, files: dict[str, bytes]) -> None:
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise IsotropeError(
            f"{path} exists, and is not an empty folder. It was left as it is.\n"
            "Give the name of a new folder for the module."
        )
    with draft_folder(target if target.exists() else target.parent) as scratch:
        draft = scratch / "module"
        draft.mkdir()
        for name, content in files.items():
            with atomic_write(draft / name) as file:
                file.write(content)
        if target.exists():
            # The user's own folder stays, with its permissions; it may be the working directory.
            for name in files:
                (draft / name).rename(target / name)
        else:
            draft.rename(target)
    sync_folder(scratch.parent)
