"""One pass over the data, in bounded memory, for everything that the figures show of them."""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isotrope._analysis.limits import live_components
from isotrope._analysis.outliers import Monitor, Scored
from isotrope._api.findings import count_for
from isotrope._api.map import Map
from isotrope._api.model import Model
from isotrope._backends import Floats, backend_of
from isotrope._backends.affine import Affine
from isotrope._base.errors import IsotropeError
from isotrope._base.plan import PROMISE
from isotrope._core.reservoir import Columns, Reservoir
from isotrope._core.rows import Block, Rows, edited
from isotrope._io.matching import matched
from isotrope._report import variants
from isotrope._report.annotations import Cells, RowNames

_MOST_EXTREMES = 100
_ALL_COLUMNS_UP_TO, _SOME_COLUMNS = 150, 64
_MOST_ROWS = 3000
_MOST_VALUES, _FEWEST_ROWS = 1 << 22, 12


@dataclass(frozen=True, eq=False)
class Control:
    """The limits on T² and Q for the first k components, and how many of all rows pass them."""

    k: int
    alpha: float
    training: bool
    t2_limit: float
    q_limit: float
    n_over_t2: int
    n_over_q: int
    n_over_either: int

    def excess(self, rows: Columns) -> Floats:
        """Return T² or Q as a multiple of its limit, whichever is more."""
        with np.errstate(all="ignore"):
            return np.asarray(np.fmax(rows["t2"] / self.t2_limit, rows["q"] / self.q_limit))


@dataclass(frozen=True, eq=False)
class Survey:
    """Samples of the complete rows, in random order.

    Attributes
    ----------
    points : dict of arrays
        Each sampled row's "position", "id", "t2", "q", "colour", first "scores", and first columns
        "before" and "after" the transform.
    extremes : dict of arrays
        For the rows that are furthest out, of all rows, worst first: the first four of those, the
        row's "number", its "values", and the columns to "blame" if it is over a limit.
    values : (m, d) array
        The first of the sampled rows, whole: as many as is cheap.
    named_by : str or None
        Where the ids come from, unless they are row numbers.
    monitored : Model
        The components that T² and Q are measured with.
    """

    n_rows: int
    n_incomplete: int
    points: Columns
    extremes: Columns
    values: Floats
    control: Control
    colour_name: str
    named_by: str | None
    id_heading: str
    monitored: Model

    @property
    def n_points(self) -> int:
        return len(self.points["id"])

    def worst_first(self) -> Columns:
        """Return the sampled rows together with the most extreme ones of all."""
        shared = self.extremes.keys() & self.points.keys()
        both = {key: np.r_[self.extremes[key], self.points[key]] for key in shared}
        distinct = np.unique(both["position"], return_index=True)[1]
        order = distinct[np.argsort(-self.control.excess(both)[distinct], kind="stable")]
        return {key: cells[order] for key, cells in both.items()}


def survey(
    model: Model,
    data: Any,
    color: Any = None,
    alpha: float = 0.05,
    seed: int = 0,
    label: Any = None,
    n_scores: int = 2,
) -> Survey:
    """Read the data once."""
    rows = matched(data, model.layout)
    ids, colours = RowNames(label, data, rows), Cells(color, data, rows, "color")
    return _Surveyor(model, rows, ids, colours, alpha, seed, n_scores).run()


def _monitored(model: Model) -> Model:
    """Return the model, or fewer of its components if it keeps all and so leaves nothing to Q."""
    known = variants.known_axes(model)
    if known < 2 or model.n_components < model.rank or not model.spectrum.is_complete:
        return model
    return variants.rotation(model, min(count_for(model, 0.9) or known, known - 1))


class _Surveyor:
    def __init__(
        self,
        model: Model,
        rows: Rows,
        ids: RowNames,
        colours: Cells,
        alpha: float,
        seed: int,
        n_scores: int,
    ) -> None:
        self._model = variants.by_rows(model)
        self._ids, self._colours, self._alpha = ids, colours, alpha
        self._plane = variants.plotted(model, n_scores) if variants.known_axes(model) else None
        self._n_scores = n_scores
        self._monitored = _monitored(model)
        tapped = _carrying_values(rows, model)
        # Only the whole pass tells whether these are the fitted rows, so both limits are tallied.
        self._monitors = [Monitor(self._monitored, tapped, alpha, each) for each in (False, True)]
        self._over = np.zeros((2, 3), int)
        self._n_read = self._n_rows = 0
        self._t2_sum = 0.0
        self._rng = np.random.default_rng(seed)
        self._points, self._whole = Reservoir(_MOST_ROWS), _whole_rows(model, _MOST_ROWS)
        self._extremes = _whole_rows(model, _MOST_EXTREMES)

    def run(self) -> Survey:
        # A monitor names the columns behind the rows that it flags, so it gets the lower limits.
        scorer = copy.copy(self._monitors[0])
        scorer.t2_limit = min(monitor.t2_limit for monitor in self._monitors)
        scorer.q_limit = min(monitor.q_limit for monitor in self._monitors)
        scorer.stream(self._take)
        self._colours.check_count(self._n_read)
        self._ids.check_count(self._n_read)
        if not self._n_rows:
            raise _no_rows()
        return Survey(
            self._n_rows,
            self._n_read - self._n_rows,
            self._points.columns(),
            self._extremes.columns(),
            self._whole.columns()["values"],
            self._control(),
            self._colours.name,
            self._ids.source,
            self._ids.heading,
            self._monitored,
        )

    def _take(self, scored: Scored) -> None:
        block, complete = scored.carried, ~np.isnan(scored.outliers.t2)
        if not self._n_read:
            self._ids.choose(block.carried)
        self._n_read += len(complete)
        self._n_rows += int(complete.sum())
        self._t2_sum += float(scored.outliers.t2[complete].sum())
        for over, monitor in zip(self._over, self._monitors, strict=True):
            by_t2, by_q = scored.outliers.t2 > monitor.t2_limit, scored.outliers.q > monitor.q_limit
            over += [by_t2.sum(), by_q.sum(), (by_t2 | by_q).sum()]
        keys = np.where(complete, self._rng.random(len(complete)), np.nan)
        self._points.offer(keys, partial(self._point, scored))
        self._whole.offer(keys, lambda at: {"values": _dense(block, at)})
        excess = np.maximum(*self._monitors[0].excess(scored.outliers.t2, scored.outliers.q))
        self._extremes.offer(np.where(complete, -excess, np.nan), partial(self._extreme, scored))

    def _distances(self, scored: Scored, at: NDArray[np.intp]) -> Columns:
        return {
            "position": scored.start + at,
            "id": self._ids.of(scored.carried, at),
            "t2": scored.outliers.t2[at],
            "q": scored.outliers.q[at],
        }

    def _extreme(self, scored: Scored, at: NDArray[np.intp]) -> Columns:
        return self._distances(scored, at) | {
            "number": self._ids.numbers(scored.start + at),
            "values": _dense(scored.carried, at),
            "blame": np.fromiter(
                (scored.outliers.top_columns.get(row, ()) for row in at.tolist()), object
            ),
        }

    def _point(self, scored: Scored, at: NDArray[np.intp]) -> Columns:
        values = _dense(scored.carried, at)
        samples = values.reshape(len(at), *self._model.sample_shape)
        scores = self._plane.transform(samples) if self._plane else np.empty((len(at), 0))
        return self._distances(scored, at) | {
            "colour": self._colours.of(scored.carried, at),
            "scores": scores[:, : self._n_scores].copy(),
            "before": _first_columns(values),
            "after": _first_columns(self._model.transform(samples).reshape(len(at), -1)),
        }

    def _control(self) -> Control:
        model, k = self._monitored, live_components(self._monitored)
        # Over the rows that a model was fitted on, T² adds up to exactly k (n − ddof).
        fitted_sum = k * (model.n_samples - model.options.ddof)
        training = self._n_rows == model.n_samples and math.isclose(
            self._t2_sum, fitted_sum, rel_tol=PROMISE
        )
        monitor, over = self._monitors[training], self._over[int(training)].tolist()
        return Control(k, self._alpha, training, monitor.t2_limit, monitor.q_limit, *over)


def _carrying_values(rows: Rows, model: Model) -> Rows:
    """Return rows whose blocks carry themselves, so that their values come back with the scores."""
    preprocess = model.preprocess.for_rows(rows)

    def carrying(source: Rows, block: Block) -> Block:
        return replace(block, carried=preprocess(source, block))

    return edited(rows, carrying)


def _dense(block: Block, at: NDArray[np.intp]) -> Floats:
    return backend_of(block.values).to_numpy(block.values[at]).astype(np.float64)


def _first_columns(values: Floats) -> Floats:
    return values if values.shape[1] <= _ALL_COLUMNS_UP_TO else values[:, :_SOME_COLUMNS].copy()


def _whole_rows(model: Model, most: int) -> Reservoir:
    """Return a reservoir for as many of the model's samples as are cheap to hold."""
    return Reservoir(max(_FEWEST_ROWS, min(most, _MOST_VALUES // model.n_features)))


def sample_values(model: Model, data: Any, seed: int) -> Floats:
    """Return the complete rows that a survey would hold whole, without the rest of its work."""
    reservoir, rng = _whole_rows(model, _MOST_ROWS), np.random.default_rng(seed)

    def take(block: Block) -> None:
        values = backend_of(block.values).to_numpy(block.values)
        keys = np.where(np.isnan(values).any(axis=1), np.nan, rng.random(len(values)))
        reservoir.offer(keys, lambda at: {"values": values[at].astype(np.float64)})

    identity = Affine(None, (), np.ones(model.n_features), None)
    reading = Map(identity, model.layout, model.layout, model.preprocess)
    reading.stream(matched(data, model.layout), take)
    if not (columns := reservoir.columns()):
        raise _no_rows()
    return columns["values"]


def _no_rows() -> IsotropeError:
    return IsotropeError(
        "The data have no complete row to show.\n"
        'Give other data, or a model that was fitted with --missing mean (missing="mean").'
    )
