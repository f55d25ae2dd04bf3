"""The options that define a model, checked once."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Literal, get_args

from isotrope._base.errors import IsotropeError, Remedy

Whiten = Literal["pca", "zca", "pca-cor", "zca-cor", "cholesky"]
Scale = Literal["std", "maxabs", "given"]
Missing = Literal["error", "drop", "mean", "zero", "iterative"]
Rotate = Literal["random", "varimax", "promax", "model"]
Dtype = Literal["float32", "float16", "int8", "int4", "bit", "pq"]
Solver = Literal["auto", "scatter", "qr", "gram", "krylov"]
Loadings = Literal["weights", "correlations", "pattern", "contributions", "cos2"]
Components = float | Literal["parallel"] | None

LOADINGS = get_args(Loadings)
WHITENINGS, MISSING, SOLVERS = map(get_args, (Whiten, Missing, Solver))
# "given" is no argument: it records that an array was given.
SCALES = ("std", "maxabs")
DTYPES = get_args(Dtype)
# "model" is no argument: it records that a Model was given to align with.
ROTATIONS = tuple(name for name in get_args(Rotate) if name != "model")
_CHOICES = {
    "whiten": (None, *WHITENINGS),
    "scale": (None, *SCALES, "given"),
    "missing": MISSING,
    **dict.fromkeys(("center", "center_rows", "normalize", "robust"), (True, False)),
}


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
    pq_bytes: int | None = None
    scaling: Scale | None = field(init=False, repr=False, compare=False)
    """The scaling in effect: the correlation forms standardise whatever `scale` says."""
    rotates_back: bool = field(init=False, repr=False, compare=False)
    """Whether the output has the input's coordinates."""

    def __post_init__(self) -> None:
        values = vars(self)
        for name, usual in ("whiten", "pca"), ("scale", "std"):
            if not isinstance(values[name], str) and values[name] in (True, False):
                values[name] = usual if values[name] else None
        for name, choices in _CHOICES.items():
            if values[name] not in choices:
                check_choice(name, values[name], (None, *SCALES) if name == "scale" else choices)
        if self.rotate is not None and self.whiten in ("zca", "zca-cor", "cholesky"):
            raise IsotropeError(
                f"{self.whiten} whitening is PCA whitening with a rotation of its own, which "
                "another rotation would undo.",
                Remedy("Leave out the rotation, or use", whiten="pca"),
            )
        if type(self.seed) is not int or self.seed < 0:
            values["seed"] = whole_number("seed", self.seed, least=0)
        if self.pq_bytes is not None:
            values["pq_bytes"] = whole_number("pq_bytes", self.pq_bytes, least=1)
        if not (isinstance(self.ddof, int | float | Real) and 0 <= float(self.ddof) < math.inf):
            raise IsotropeError(f"ddof is {self.ddof!r}.", "Use 1 to divide by n − 1, or 0 for n.")
        # Plain Python values, so that NumPy scalars can be saved too.
        values.update(
            n_components=_width(self.n_components),
            eps="auto" if isinstance(self.eps, str) and self.eps == "auto" else _eps(self.eps),
            center=bool(self.center),
            center_rows=bool(self.center_rows),
            ddof=float(self.ddof),
            normalize=bool(self.normalize),
            robust=bool(self.robust),
            scaling="std" if self.whiten in ("pca-cor", "zca-cor") else self.scale,
            rotates_back=self.whiten in ("zca", "zca-cor"),
        )


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a value that is not among the choices."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise IsotropeError(f"{name} is {value!r}, which is not known.", f"Choose from {listed}.")


def whole_number(name: str, value: object, *, least: int) -> int:
    """Return the value as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise IsotropeError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def is_small_job(n_rows: int, n_features: int, *, is_float32: bool) -> bool:
    """Tell whether resolving every direction in float64 costs too little to matter."""
    width = min(n_rows, n_features)
    # Each axis of wide data costs a product of its own.
    most = 1e8 if is_float32 else 1e9 / 8 if n_rows < n_features else 1e9
    return width <= 256 and n_rows * n_features * width <= most


def check_shape(options: Options, n_rows: int | None, n_features: int, n_dropped: int = 0) -> None:
    """Refuse fewer than two rows, or a number of components that this shape cannot give."""
    if n_rows is not None and n_rows < 2:
        dropped = f" after {n_dropped:,} with missing cells were left out" if n_dropped else ""
        raise IsotropeError(
            f"A fit needs at least two rows, and there {'is 1' if n_rows else 'are 0'}{dropped}.",
            "Give more samples, one per row.",
        )
    k = options.n_components
    most = n_features if n_rows is None else min(n_rows, n_features)
    if isinstance(k, int) and k > most:
        rows = "" if n_rows is None else f"{n_rows:,} rows of "
        raise IsotropeError(
            f"{k:,} components were asked for, but {rows}{n_features:,} features give at most "
            f"{most:,}.",
            Remedy(f"Give a number between 1 and {most:,}, or a fraction like", n_components=0.99),
        )
    if k == "parallel" and options.center_rows:
        raise IsotropeError(
            "Parallel analysis compares with independent columns, and removing each row's mean "
            "makes them dependent.",
            Remedy("Give a number of components, or leave out", center_rows=True),
        )
    if options.whiten == "cholesky" and k is not None and not (isinstance(k, int) and k == most):
        raise IsotropeError(
            "Cholesky whitening keeps every dimension, so it takes no number of components.",
            Remedy("Leave that out, or reduce and whiten with", whiten="pca"),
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
        raise IsotropeError(
            f"The memory limit is {memory!r}.", Remedy("Give bytes, or a size like", memory="2GB")
        )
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
        f"The number of components is {given!r}, which is {fault}.",
        Remedy(
            'Give a whole number from 1 up, "parallel", or a fraction of the variance above 0 and '
            "up to 1, like",
            n_components=0.99,
        ),
    )


def _eps(given: object) -> float | str:
    if isinstance(given, str):
        if 0 <= share_of(given) < math.inf:
            return given
    elif isinstance(given, float | Real) and 0 <= float(given) < math.inf:
        return float(given)
    raise IsotropeError(
        f"eps is {given!r}.",
        'Give a number from 0 up, a share of the mean eigenvalue like "10%", or "auto".',
    )


LAST_LINE = 1 << 62
"""Where a range of lines ends that the user left open."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. None leaves the choice to the reader."""

    columns: Sequence[str] | None = None
    keep: Sequence[str] = ()
    rows: Sequence[tuple[int, int]] | None = None
    transpose: bool = False
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    na: Sequence[str] = ()
    skip: int | None = None
    header: bool | None = None
    sheet: str | int | None = None
    key: str | None = None
