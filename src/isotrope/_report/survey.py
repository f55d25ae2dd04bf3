"""One pass over the data, in bounded memory, for everything that the figures show of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._analysis.associations import AssociationSums
from isotrope._analysis.limits import control_limits
from isotrope._analysis.outliers import Monitor, Scored
from isotrope._api.distances import live_components
from isotrope._api.findings import count_for
from isotrope._api.model import Model
from isotrope._backends import Floats, backend_of
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.plan import PROMISE
from isotrope._core.reservoir import Columns, Reservoir
from isotrope._core.rows import Block, edited
from isotrope._io.matching import matched
from isotrope._report import variants
from isotrope._report.annotations import Cells, RowNames

_MOST_ROWS, _MOST_EXTREMES, _MOST_AXES = 3000, 100, 10
_MOST_VALUES, _FEWEST_ROWS = 1 << 22, 12
_ALL_COLUMNS_UP_TO, _SOME_COLUMNS = 150, 64


class Survey:
    """Samples of the complete rows, and counts over all of them.

    Attributes
    ----------
    points : dict of arrays
        Each sampled row's "position", "number", "name", "colour", "t2" and "q"; its "excess", the
        larger of those two as a multiple of its limit; its "scores" under the model `shown`; and
        its first columns "before" and "after" the transform.
    extremes : dict of arrays
        The same for the rows that are furthest out of all, with their "values" and the columns to
        "blame" for them.
    values : (m, d) array
        The first of the sampled rows, whole: as many as are cheap to hold.
    pair, offered : lists of int
        The outputs of `shown` that are plotted, and those that a reader may choose instead.
    monitored : Model
        The k components that T² and Q are measured with.
    limits, n_over : arrays
        The limits of T² and Q, and the numbers of rows over the first, the second and either.
    """

    def __init__(
        self,
        model: Model,
        data: Any,
        components: Sequence[int] | None = None,
        *,
        color: Any = None,
        label: Any = None,
        alpha: float = 0.05,
        seed: int = 0,
    ) -> None:
        self.model, self.alpha, known = variants.by_rows(model), alpha, variants.known_axes(model)
        self.pair = variants.chosen_pair(model, (1, 2) if components is None else components)
        self.offered = sorted({*range(min(model.n_components, known, _MOST_AXES)), *self.pair})
        self.shown = variants.plotted(model, self.offered[-1] + 1) if known else self.model
        rows = matched(data, model.layout)
        self.colours = Cells(color, data, rows, "color")
        self._name_rows = partial(RowNames, label, data, rows)
        self.associations = AssociationSums(self.model, rows.carried_names)
        self.monitored = _monitored(model)
        self.k = live_components(self.monitored)
        self.n_read = self.n_rows = 0
        self._t2_sum, self._rng = 0.0, np.random.default_rng(seed)
        cheap = max(_FEWEST_ROWS, _MOST_VALUES // model.n_features)
        self._points, self._whole = Reservoir(_MOST_ROWS), Reservoir(min(cheap, _MOST_ROWS))
        self._extremes = Reservoir(min(cheap, _MOST_EXTREMES))

        # Each block carries itself, so that its values come back with the distances.
        preprocess = model.preprocess.for_rows(rows)
        rows = edited(rows, lambda of, block: replace(block, carried=preprocess(of, block)))
        # Only the whole pass tells whether these are the fitted rows, so both limits are counted.
        self._monitor = Monitor(self.monitored, rows, alpha, training=False)
        of_fitted = control_limits(self.monitored, alpha, True, rows.unit_roundoff)
        self._limits = np.array([(self._monitor.t2_limit, self._monitor.q_limit), of_fitted])
        self._n_over = np.zeros((2, 3), int)
        # A monitor names the columns behind the rows that it flags, so it gets the lower limits.
        self._monitor.t2_limit, self._monitor.q_limit = self._limits.min(axis=0)
        self._monitor.stream(self._take)

        self.colours.check_count(self.n_read)
        if not self.n_rows:
            remedy = Remedy("Give other data, or a model that was fitted with", missing="mean")
            raise IsotropeError("The data have no complete row to show.", remedy)
        self.names.check_count(self.n_read)
        self.points, self.extremes = self._points.columns(), self._extremes.columns()
        self.values = self._whole.columns()["values"]
        # Over the rows that a model was fitted on, T² adds up to exactly k (n − ddof).
        self.training = self.n_rows == model.n_samples and math.isclose(
            self._t2_sum, self.k * (model.n_samples - model.options.ddof), rel_tol=PROMISE
        )
        self.limits = self._limits[int(self.training)]
        self.n_over = self._n_over[int(self.training)]
        # It is known by now which of the limits apply.
        self._monitor.t2_limit, self._monitor.q_limit = self.limits
        for sample in (self.points, self.extremes):
            sample["excess"] = np.maximum(*self._monitor.excess(sample["t2"], sample["q"]))

    def with_extremes(self) -> Columns:
        """Return the sampled rows, followed by the most extreme of the others."""
        others = ~np.isin(self.extremes["position"], self.points["position"])
        return {key: np.r_[cells, self.extremes[key][others]] for key, cells in self.points.items()}

    def outlier_axes(self, rows: Columns) -> list[dict[str, Any]]:
        """Return T² and Q, or the row numbers and T² where the components leave nothing to Q."""
        axes: list[dict[str, Any]] = [{"title": "Row", "values": rows["number"], "limit": 0}]
        for name, raw, limit in zip(("T²", "Q"), (rows["t2"], rows["q"]), self.limits, strict=True):
            axis = {"name": name, "title": name, "raw": raw, "values": raw, "limit": limit}
            if 0 < 30 * limit < raw.max():
                # One wild row must not squeeze all the others into a corner.
                title = f"{name}, logarithmic: log₂(1 + {name} / limit)"
                axis |= {"title": title, "values": np.log2(1 + raw / limit), "limit": 1}
            axes += [axis] if limit else []
        return axes[-2:]

    def _take(self, scored: Scored) -> None:
        block, t2, q = scored.carried, scored.outliers.t2, scored.outliers.q
        complete = ~np.isnan(t2)
        if not self.n_read:
            self.names = self._name_rows(block.carried)
        self.n_read += len(complete)
        self.n_rows += int(complete.sum())
        self._t2_sum += float(t2[complete].sum())
        over = np.c_[t2, q][:, None] > self._limits
        self._n_over += np.c_[over.sum(axis=0), over.any(axis=2).sum(axis=0)]
        if self.associations.columns and complete.any():
            scores = np.full((len(complete), self.model.n_components), np.nan)
            samples = self._samples(block, np.flatnonzero(complete))
            scores[complete] = self.associations.model.transform(samples)
            self.associations.add(block.carried, scores)
        keys = np.where(complete, self._rng.random(len(complete)), np.nan)
        self._points.offer(keys, partial(self._describe, scored))
        self._whole.offer(keys, lambda chosen: {"values": _dense(block, chosen)})
        excess = np.maximum(*self._monitor.excess(t2, q))
        self._extremes.offer(np.where(complete, -excess, np.nan), partial(self._extreme, scored))

    def _describe(self, scored: Scored, chosen: NDArray[np.intp]) -> Columns:
        samples = self._samples(scored.carried, chosen)
        return {
            "position": scored.start + chosen,
            "number": self.names.numbers(scored.start + chosen),
            "name": self.names.of(scored.carried, chosen),
            "colour": self.colours.of(scored.carried, chosen),
            "t2": scored.outliers.t2[chosen],
            "q": scored.outliers.q[chosen],
            "scores": self.shown.transform(samples) if self.offered else np.empty((len(chosen), 0)),
            "before": _first_columns(samples),
            "after": _first_columns(self.model.transform(samples)),
        }

    def _extreme(self, scored: Scored, chosen: NDArray[np.intp]) -> Columns:
        blamed = (scored.outliers.top_columns.get(row, ()) for row in chosen.tolist())
        whole = {"values": _dense(scored.carried, chosen), "blame": np.fromiter(blamed, object)}
        return self._describe(scored, chosen) | whole

    def _samples(self, block: Block, chosen: NDArray[np.intp]) -> Floats:
        return _dense(block, chosen).reshape(len(chosen), *self.model.sample_shape)


def surveyed(model: Model, data: Any, seed: int, figure: str) -> Survey:
    """Read the data, unless they are the survey that a page shares among its figures."""
    if isinstance(data, Survey):
        return data
    return Survey(variants.drawable(model, figure), data, seed=seed)


def worst_rows(rows: Columns, most: int) -> list[int]:
    """Return which of these rows are over a limit, worst first."""
    order = np.argsort(-rows["excess"], kind="stable")[:most]
    return [row for row in order.tolist() if rows["excess"][row] > 1]


def _monitored(model: Model) -> Model:
    """Return the model, or fewer of its components if it keeps all and so leaves nothing to Q."""
    known = variants.known_axes(model)
    if known < 2 or model.n_components < model.rank or not model.spectrum.is_complete:
        return model
    return variants.principal(model, min(count_for(model, 0.9) or known, known - 1))


def _dense(block: Block, chosen: NDArray[np.intp]) -> Floats:
    return backend_of(block.values).to_numpy(block.values[chosen]).astype(np.float64)


def _first_columns(samples: Floats) -> Floats:
    values = samples.reshape(len(samples), -1)
    return values if values.shape[1] <= _ALL_COLUMNS_UP_TO else values[:, :_SOME_COLUMNS].copy()
