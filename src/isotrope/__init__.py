"""PCA and whitening that is right by default, fast, and one command from files to files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isotrope._base.errors import IsotropeError as IsotropeError
from isotrope._base.errors import IsotropeWarning as IsotropeWarning

if TYPE_CHECKING:
    from isotrope._analysis.adequacy import adequacy as adequacy
    from isotrope._analysis.associations import associations as associations
    from isotrope._analysis.outliers import outliers as outliers
    from isotrope._api.accumulator import Accumulator as Accumulator
    from isotrope._api.file_format import load as load
    from isotrope._api.fit import fit as fit
    from isotrope._api.fit import plan as plan
    from isotrope._api.model import Model as Model
    from isotrope._api.moments import Moments as Moments
    from isotrope._base.plan import Plan as Plan
    from isotrope._core.rows import Rows as Rows
    from isotrope._export import export as export
    from isotrope._io.patches import patches as patches
    from isotrope._io.read import read as read
    from isotrope._report.page import report as report
    from isotrope._search.recall import recall as recall
    from isotrope._sklearn import PCA as PCA
    from isotrope._sklearn import IncrementalPCA as IncrementalPCA
    from isotrope._sklearn import TruncatedSVD as TruncatedSVD
    from isotrope._sklearn import Whitening as Whitening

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
    "load": "_api.file_format",
    "outliers": "_analysis.outliers",
    "patches": "_io.patches",
    "plan": "_api.fit",
    "read": "_io.read",
    "recall": "_search.recall",
    "report": "_report.page",
}
if not TYPE_CHECKING:  # A type checker cannot compute this, and reads the imports above.
    __all__ = sorted(["IsotropeError", "IsotropeWarning", *_HOMES])
    __dir__ = __all__.copy


def __getattr__(name: str) -> Any:
    if name in ("figures", "nn"):
        return import_module(f"isotrope.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'isotrope' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"isotrope.{_HOMES[name]}"), name)
    return globals()[name]
