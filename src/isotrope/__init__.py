"""PCA and whitening that is right by default, fast, and one command from files to files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isotrope._errors import IsotropeError

if TYPE_CHECKING:
    from isotrope._diagnostics.outliers import outliers
    from isotrope._diagnostics.recall import recall
    from isotrope._estimators import PCA, Whitening
    from isotrope._export import export
    from isotrope._fit import fit, plan
    from isotrope._io.patches import patches
    from isotrope._io.read import read
    from isotrope._load import load
    from isotrope._model import Model
    from isotrope._report import report
    from isotrope._rows import Rows
    from isotrope._saved_moments import Moments
    from isotrope._solvers.plan import Plan

__all__ = [
    "PCA",
    "IsotropeError",
    "Model",
    "Moments",
    "Plan",
    "Rows",
    "Whitening",
    "export",
    "fit",
    "load",
    "outliers",
    "patches",
    "plan",
    "read",
    "recall",
    "report",
]

# Names load on first use, so that `isotrope --help` does not wait for NumPy.
_HOMES = {
    "Model": "_model",
    "Moments": "_saved_moments",
    "PCA": "_estimators",
    "Plan": "_solvers.plan",
    "Rows": "_rows",
    "Whitening": "_estimators",
    "export": "_export",
    "fit": "_fit",
    "load": "_load",
    "outliers": "_diagnostics.outliers",
    "patches": "_io.patches",
    "plan": "_fit",
    "read": "_io.read",
    "recall": "_diagnostics.recall",
    "report": "_report",
}


def __getattr__(name: str) -> Any:
    if name in ("figures", "nn"):
        return import_module(f"isotrope.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'isotrope' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"isotrope.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
