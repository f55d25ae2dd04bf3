"""PCA and whitening that is right by default, fast, and one command from files to files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isotrope._base.errors import IsotropeError, IsotropeWarning

if TYPE_CHECKING:
    from isotrope._analysis.adequacy import adequacy
    from isotrope._analysis.associations import associations
    from isotrope._analysis.outliers import outliers
    from isotrope._api.accumulator import Accumulator
    from isotrope._api.fit import fit, plan
    from isotrope._api.model import Model
    from isotrope._api.moments import Moments
    from isotrope._api.saved import load
    from isotrope._base.plan import Plan
    from isotrope._core.rows import Rows
    from isotrope._export import export
    from isotrope._io.patches import patches
    from isotrope._io.read import read
    from isotrope._report.page import report
    from isotrope._search.recall import recall
    from isotrope._sklearn import PCA, IncrementalPCA, TruncatedSVD, Whitening

__all__ = [
    "PCA",
    "Accumulator",
    "IncrementalPCA",
    "IsotropeError",
    "IsotropeWarning",
    "Model",
    "Moments",
    "Plan",
    "Rows",
    "TruncatedSVD",
    "Whitening",
    "adequacy",
    "associations",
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
    "Accumulator": "_api.accumulator",
    "IncrementalPCA": "_sklearn",
    "Model": "_api.model",
    "Moments": "_api.moments",
    "PCA": "_sklearn",
    "Plan": "_base.plan",
    "Rows": "_core.rows",
    "TruncatedSVD": "_sklearn",
    "Whitening": "_sklearn",
    "adequacy": "_analysis.adequacy",
    "associations": "_analysis.associations",
    "export": "_export",
    "fit": "_api.fit",
    "load": "_api.saved",
    "outliers": "_analysis.outliers",
    "patches": "_io.patches",
    "plan": "_api.fit",
    "read": "_io.read",
    "recall": "_search.recall",
    "report": "_report.page",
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
