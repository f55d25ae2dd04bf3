"""The errors that isotrope raises about a user's data, options and installation."""

from importlib import import_module
from typing import Any


class IsotropeError(ValueError):
    """A problem with the data or the options. The message names cause, place and remedy."""


def import_extra(module: str, *, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise IsotropeError(
            f"{purpose} needs {module}, which could not be imported ({error}).\n"
            f'Install it from your clone of isotrope with: pip install ".[{extra}]"'
        ) from error
