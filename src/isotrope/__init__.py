"""PCA and whitening that is right by default, fast, and one command from files to files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isotrope._errors import IsotropeError

if TYPE_CHECKING:
    from isotrope._fit import fit, plan
    from isotrope._io.patches import patches
    from isotrope._io.read import read
    from isotrope._load import load
    from isotrope._model import Model
    from isotrope._rows import Rows
    from isotrope._saved_moments import Moments
    from isotrope._solvers.plan import Plan

__all__ = [
    "IsotropeError",
    "Model",
    "Moments",
    "Plan",
    "Rows",
    "fit",
    "load",
    "patches",
    "plan",
    "read",
]

# Names load on first use, so that `isotrope --help` does not wait for NumPy.
_HOMES = {
    "Model": "_model",
    "Moments": "_saved_moments",
    "Plan": "_solvers.plan",
    "Rows": "_rows",
    "fit": "_fit",
    "load": "_load",
    "patches": "_io.patches",
    "plan": "_fit",
    "read": "_io.read",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'isotrope' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"isotrope.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
