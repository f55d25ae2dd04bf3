"""The options that define a model, checked once."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from isotrope._base.errors import IsotropeError

Whiten = Literal["pca", "zca", "pca-cor", "zca-cor", "cholesky"]
Scale = Literal["std", "maxabs", "given"]
Missing = Literal["error", "drop", "mean", "iterative"]
Rotate = Literal["random", "varimax", "promax", "model"]
Dtype = Literal["float32", "float16", "int8", "int4", "bit"]
Solver = Literal["auto", "scatter", "qr", "gram", "krylov"]
Loadings = Literal["weights", "correlations", "pattern", "contributions", "cos2"]
Components = float | Literal["parallel"] | None

LOADINGS = get_args(Loadings)
WHITENINGS, MISSING, SOLVERS = map(get_args, (Whiten, Missing, Solver))
# "given" is no argument: it records that an array was given.
SCALES = ("std", "maxabs")
DTYPES = get_args(Dtype)
# "model" is no argument: it records that a Model was given to line up with.
ROTATIONS = tuple(name for name in get_args(Rotate) if name != "model")


@dataclass(frozen=True)
class Options:
    """What to compute. `isotrope.fit` describes each field."""

    n_components: Components = None
    whiten: Whiten | None = None
    eps: float | str = "auto"
    center: bool = True
    center_rows: bool = False
    scale: Scale | None = None
    ddof: float = 1
    missing: Missing = "error"
    rotate: Rotate | None = None
    normalize: bool = False
    seed: int = 0
    robust: bool = False
    signs: bool = False

    def __post_init__(self) -> None:
        check_choice("whiten", self.whiten, (None, *WHITENINGS))
        if self.scale != "given":
            check_choice("scale", self.scale, (None, *SCALES))
        check_choice("missing", self.missing, MISSING)
        for name in ("center", "center_rows", "normalize", "robust"):
            check_choice(name, getattr(self, name), (True, False))
        if self.rotate is not None and self.whiten in ("zca", "zca-cor", "cholesky"):
            raise IsotropeError(
                f'whiten="{self.whiten}" is PCA whitening with a rotation of its own, which rotate '
                '(--rotate) would undo.\nSet rotate=None, or use whiten="pca" or "pca-cor".'
            )
        if type(self.seed) is not int or self.seed < 0:
            vars(self)["seed"] = whole_number("seed", self.seed, least=0)
        if not (isinstance(self.ddof, int | float | Real) and 0 <= float(self.ddof) < math.inf):
            raise IsotropeError(f"ddof is {self.ddof!r}. Use 1 to divide by n − 1, or 0 for n.")
        # Plain Python values, so that NumPy scalars can be saved too.
        vars(self).update(
            n_components=_width(self.n_components),
            eps=_eps(self.eps),
            center=bool(self.center),
            center_rows=bool(self.center_rows),
            ddof=float(self.ddof),
            normalize=bool(self.normalize),
            robust=bool(self.robust),
        )

    @property
    def scaling(self) -> Scale | None:
        """The scaling in effect: the correlation forms standardise whatever `scale` says."""
        return "std" if self.whiten in ("pca-cor", "zca-cor") else self.scale

    @property
    def rotates_back(self) -> bool:
        """Whether the output has the input's coordinates."""
        return self.whiten in ("zca", "zca-cor")


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a value that is not among the choices."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise IsotropeError(f"{name} is {value!r}, which is not known. Choose from {listed}.")


def whole_number(name: str, value: object, *, least: int) -> int:
    """Return the value as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise IsotropeError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_shape(options: Options, n_rows: int | None, n_features: int, n_dropped: int = 0) -> None:
    """Refuse fewer than two rows, or a number of components that this shape cannot give."""
    if n_rows is not None and n_rows < 2:
        dropped = f" after {n_dropped:,} with missing cells were left out" if n_dropped else ""
        raise IsotropeError(
            f"A fit needs at least two rows, and there {'is 1' if n_rows else 'are 0'}{dropped}.\n"
            "Give more samples, one per row."
        )
    k = options.n_components
    most = n_features if n_rows is None else min(n_rows, n_features)
    if isinstance(k, int) and k > most:
        rows = "" if n_rows is None else f"{n_rows:,} rows of "
        raise IsotropeError(
            f"{k:,} components were asked for, but {rows}{n_features:,} features give at most "
            f"{most:,}.\nSet n_components (-k) between 1 and {most:,}, or to a fraction like 0.99."
        )
    if k == "parallel" and options.center_rows:
        raise IsotropeError(
            "Parallel analysis compares with independent columns, and removing each row's mean "
            "makes them dependent.\nLeave out center_rows (--center-rows), or give n_components "
            "(-k) a number."
        )
    if options.whiten == "cholesky" and k is not None and not (isinstance(k, int) and k == most):
        raise IsotropeError(
            "Cholesky whitening keeps every dimension, so it takes no n_components (-k).\n"
            'Leave it out, or use whiten="pca" to reduce as well.'
        )


def share_of(text: str) -> float:
    """Read a percentage such as "10%" as a fraction; NaN if it is not one."""
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else math.nan
    except ValueError:
        return math.nan


def parse_memory(memory: float | str) -> int:
    """Read a size such as 2_000_000, "2GB" or "512 MiB" as bytes."""
    found = re.fullmatch(
        r"([0-9]*\.?[0-9]+(?:e\+?[0-9]+)?) *(?:([kmgt])(i)?)?b?", f"{memory}".lower()
    )
    if not found or float(found[1]) <= 0:
        raise IsotropeError(f'memory is {memory!r}. Give bytes, or a size like "500MB" or "2GB".')
    power = " kmgt".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def _width(given: object) -> Components:
    if isinstance(given, str) and given == "parallel":
        return "parallel"
    value = share_of(given) if isinstance(given, str) else given
    if value is None:
        return None
    if isinstance(value, Integral):
        if int(value) >= 1 and not isinstance(value, bool):
            return int(value)
    elif isinstance(value, Real) and 0 < float(value) <= 1:
        return float(value)
    fault = "out of range" if isinstance(value, Real) and not math.isnan(value) else "not a number"
    raise IsotropeError(
        f"n_components (-k) is {given!r}, which is {fault}.\nGive a whole number of "
        "components from 1 up, a fraction of the variance above 0 and up to 1, like 0.99, or "
        '"parallel".'
    )


def _eps(given: object) -> float | str:
    if isinstance(given, str):
        if given == "auto" or 0 <= share_of(given) < math.inf:
            return given
    elif isinstance(given, float | Real) and 0 <= float(given) < math.inf:
        return float(given)
    raise IsotropeError(
        f'eps is {given!r}. Give a number from 0 up, a share of the mean eigenvalue like "10%", '
        'or "auto".'
    )


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. None leaves the choice to the reader."""

    columns: Sequence[str] | None = None
    keep: Sequence[str] = ()
    transpose: bool = False
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    na: Sequence[str] = ()
    skip: int | None = None
    header: bool | None = None
    sheet: str | int | None = None
    key: str | None = None
