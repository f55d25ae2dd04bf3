"""`Moments`: all that a fit needs to know about some rows, to merge with others or to save."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from isotrope._api import store
from isotrope._api.task import Task, goal_for
from isotrope._arrays import Floats
from isotrope._base.atomic import StrPath
from isotrope._base.errors import IsotropeError
from isotrope._base.layout import Layout
from isotrope._base.options import Missing, Options
from isotrope._base.progress import showing_progress
from isotrope._passes.accumulate import accumulate
from isotrope._passes.column_moments import Columns
from isotrope._passes.scatter_matrix import Scatter
from isotrope._solvers.routes import routes
from isotrope._solvers.solve import accumulation


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The count, means, ranges and scatter of some rows, in at most about 2d² numbers.

    `isotrope.fit` takes moments in place of data, with any options, and keeps its accuracy
    promise. Merging the moments of any split of the rows gives the same model.
    """

    layout: Layout
    center_rows: bool
    scatter: Scatter
    missing: Missing = "error"

    @classmethod
    def of(
        cls,
        data: Any,
        center_rows: bool = False,
        sample_weight: ArrayLike | None = None,
        *,
        missing: Literal["error", "drop"] = "error",
        memory: float | str | None = None,
        device: Any = None,
        progress: bool = False,
    ) -> "Moments":
        """Summarise any number of rows in one pass. The parameters are those of `isotrope.fit`."""
        options = Options(center_rows=center_rows, missing=missing)
        task = Task.of(data, options, sample_weight, memory, device)
        if task.options.missing == "mean":
            raise IsotropeError(
                "Moments cannot fill in missing cells, because the overall means are not known "
                'yet.\nUse --missing drop (missing="drop"), or fit on the data themselves.'
            )
        job, layout = replace(task.job(), repeatable=False, n_axes=0), task.source.layout
        goal = goal_for(task.options, layout, narrow=job.narrow, thorough=job.thorough)
        how = accumulation(routes(job)[0], "adaptive", goal, ranges=True)
        with showing_progress(progress):
            scatter = accumulate(task.rows(), how)
        scatter = replace(scatter, columns=replace(scatter.columns, sample=None))
        return cls(layout, options.center_rows, scatter, task.options.missing)

    def merge(self, *others: "Moments") -> "Moments":
        """Return the moments of these rows and the others' together. Names match columns up."""
        parts = [self._aligned(other, number) for number, other in enumerate(others, 2)]
        if not parts:
            return self
        drops = any(part.missing == "drop" for part in (self, *others))
        return replace(
            self, scatter=self.scatter.merge(*parts), missing="drop" if drops else "error"
        )

    def save(self, path: StrPath) -> None:
        """Write one safetensors file, which `isotrope.load` and `isotrope fit` read."""
        scatter = self.scatter.canonical()
        columns = vars(scatter.columns)
        arrays = {name: value for name, value in columns.items() if np.ndim(value) or value is None}
        fields = {name: value for name, value in columns.items() if name not in arrays}
        store.write(
            path,
            {
                "kind": "moments",
                "layout": asdict(self.layout),
                "center_rows": self.center_rows,
                "missing": self.missing,
                **fields,
            },
            {
                "product": scatter.product,
                "noise": scatter.noise,
                "factor": scatter.factor,
                **arrays,
            },
        )

    @classmethod
    def parse(cls, fields: dict[str, Any], arrays: dict[str, Floats]) -> "Moments":
        """Rebuild what `save` wrote."""
        stored = {
            "n_independent": fields["n_rows"],
            **fields,
            **arrays,
            "varies": arrays["varies"] > 0,
        }
        if "low" in arrays:  # Version 1 holds the extremes themselves.
            stored["below"] = arrays["origin"] - arrays["low"] + arrays["offset"]
            stored["above"] = arrays["high"] - arrays["origin"] - arrays["offset"]
        columns = Columns(
            **{name: stored[name] for name in Columns.__annotations__ if name in stored}
        )
        scatter = Scatter(columns, arrays.get("product"), arrays["noise"], arrays["factor"])
        layout = Layout.from_fields(fields["layout"])
        return cls(layout, fields["center_rows"], scatter, fields.get("missing", "error"))

    @property
    def n_samples(self) -> int | float:
        """The number of rows, or their total weight."""
        count = self.scatter.columns.weight
        return int(count) if count.is_integer() else count

    @property
    def n_features(self) -> int:
        return self.layout.size

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.layout.names is None else list(self.layout.names)

    @property
    def mean(self) -> Floats:
        """(d,) The column means, after the row means if those were removed."""
        return self.scatter.columns.mean

    def __reduce__(self) -> tuple[Any, ...]:
        return Moments, (self.layout, self.center_rows, self.scatter.canonical(), self.missing)

    def __repr__(self) -> str:
        removed = ", row means removed" if self.center_rows else ""
        return f"Moments({self.n_samples:,} rows, {self.n_features:,} features{removed})"

    def _aligned(self, other: "Moments", number: int) -> Scatter:
        if not isinstance(other, Moments):
            raise IsotropeError(f"Part {number} is not Moments. Pass it through Moments.of first.")
        ours, theirs = self.layout, other.layout
        ours.check_depth(theirs.depth, f"part {number}", "the first")
        if other.center_rows != self.center_rows:
            problem = "only one of them has its row means removed (center_rows)"
        elif theirs.shape != ours.shape:
            problem = f"its samples have shape {theirs.shape}, not {ours.shape}"
        elif ours.names is None or theirs.names is None or ours.names == theirs.names:
            return other.scatter
        elif absent := [name for name in ours.names if name not in set(theirs.names)]:
            problem = f'it has no column "{absent[0]}"'
        else:
            position = {name: index for index, name in enumerate(theirs.names)}
            return other.scatter.reordered([position[name] for name in ours.names])
        raise IsotropeError(
            f"Part {number} cannot be merged with the first: {problem}.\n"
            "Summarise every part with the same columns and options."
        )
