"""A fitted model: a spectrum, the projection that the options make of it, and the names."""

from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from isotrope._api.map import Map
from isotrope._api.summary import Summary, summarise
from isotrope._backends import Array, Floats, is_tensor
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Dimension, Layout
from isotrope._base.memory import free_memory
from isotrope._base.options import (
    LOADINGS,
    ROTATIONS,
    Components,
    Dtype,
    Loadings,
    Options,
    Rotate,
    Whiten,
    check_choice,
    whole_number,
)
from isotrope._base.plan import Plan
from isotrope._base.threads import cached_property
from isotrope._base.wording import counted, describe_bytes, quoted
from isotrope._core.components import Choice
from isotrope._core.convolve import check_convolvable, convolve
from isotrope._core.derive import derive
from isotrope._core.loadings import Scores
from isotrope._core.preprocess import Preprocess
from isotrope._core.probabilistic import complete_by
from isotrope._core.projection import Check, Projection, suits_float32
from isotrope._core.quantise import BITS, Levels, decode, levels_for, named_type, written_type
from isotrope._core.rotations import aligned, rotated, with_axis_signs, with_output_signs
from isotrope._core.rows import NO_FEATURES
from isotrope._core.spectrum import Spectrum
from isotrope._core.standardise import column_variances
from isotrope._core.whitening import project
from isotrope._io.containers.frames import sample_rows
from isotrope._io.formats.images.files import map_images
from isotrope._io.matching import batch_of_one
from isotrope._io.recognise import as_rows
from isotrope._io.storage.location import StrPath, locate
from isotrope._io.target import refuse_unsafe_target

_UNCHANGED: Any = object()
# What to use in place of the scikit-learn attributes that do not just lose their underscore.
_FOR_SCIKIT_LEARN = {
    "explained_variance_": "model.eigenvalues[:model.n_components]",
    "feature_names_in_": "model.feature_names",
    "n_features_in_": "model.n_features",
    "n_samples_seen_": "model.n_samples",
    "get_feature_names_out": "model.loadings(as_frame=True).columns",
    "fit": "isotrope.fit(X)",
    "fit_transform": "isotrope.fit(X).transform(X)",
    "partial_fit": "isotrope.Accumulator",
}


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Principal axes and a whitening, ready to apply. `isotrope.fit` and `load` make one.

    A model never changes, and its arrays are read-only float64.

    Attributes
    ----------
    plan : Plan
        How it was fitted.
    n_excluded : int
        The rows that robust=True left out as outliers.
    """

    layout: Layout
    options: Options
    spectrum: Spectrum
    choice: Choice
    projection: Projection
    plan: Plan
    n_excluded: int = 0

    def transform(self, X: Any, out: Any = None, dtype: Dtype | None = None) -> Any:
        """Rotate, reduce and whiten one sample or a batch.

        Parameters
        ----------
        X : (n, ...) array, single sample, or anything that `fit` takes
            Named columns are matched by name.
        out : array, optional
            Where to write the result; a memory map, for example.
        dtype : {"float32", "float16", "int8", "int4", "bit", "pq"}, optional
            "int8" has one scale, so dot products of codes rank as those of outputs do. "int4" and
            "bit" are packed into uint8 as faiss packs them. `levels` has the scales.
            "pq" needs a model that was fitted with `pq_bytes`.

        Returns
        -------
        (n, k) array, or X's shape for ZCA
            Further axes of samples are kept, and k lies along the model's `axis` if it has one.
            In X's kind of container. By default float32 if that holds X's type, else float64.
        """
        return (self.forward if dtype is None else self.encoder(dtype))(X, out)

    def inverse_transform(self, Z: Any, out: Any = None, dtype: Dtype | None = None) -> Any:
        """Map outputs of `transform` back to samples, without the row means that were removed.

        int8, int4 and pq are decoded. `dtype` says which Z is, if it has lost its type and names.
        Bits and floats of unit length are refused. Other codes of unit length get a typical length.
        """
        is_array = isinstance(Z, np.ndarray) or is_tensor(Z)
        if not is_array and batch_of_one(Z, self._backward_from(dtype).source) is None:
            if out is not None:
                refuse_unsafe_target(out, Z)
            Z = sample_rows(Z) or as_rows(Z)
        return self.decoder(Z, dtype)(Z, out)

    def decode(self, codes: Any, dtype: Dtype) -> Any:
        """Return the (n, k) outputs that an array of codes stands for. Bits give 1 and −1.

        These are the rows that a search compares with `transform(query)`.
        """
        codes, dtype = codes if is_tensor(codes) else np.asarray(codes), named_type(dtype)
        if codes.ndim != 2 or codes.shape[1] != self.encoder(dtype).target.size:
            raise IsotropeError(
                f"The codes have the shape {tuple(codes.shape)}, which this model does not give.",
                f"Give rows of {self.encoder(dtype).target.size:,} values, as transform writes.",
            )
        return decode(codes, dtype, self.levels)

    def reconstruct(self, X: Any, out: Any = None) -> Any:
        """Return what the kept components keep of X, with each row's own mean restored.

        Rotation and unit length play no part in it.
        """
        return self.round_trip(X, out)

    def impute(self, X: Any) -> Any:
        """Return a copy of X with its missing cells filled, and every other cell as it was.

        Each gets its likeliest value given the rest of its row, or its column's mean in a model
        with missing="mean". Empty features stay missing.
        """
        from isotrope._api.impute import impute

        return impute(self.preprocess, self.layout, X)

    def transform_image(self, image: Any) -> Any:
        """Whiten a whole image of any size with a ZCA model of patches.

        Each pixel becomes the centre pixel of the whitened patch around it, and the image is
        mirrored at its border.

        Parameters
        ----------
        image : path, or (H, W) or (H, W, channels) array
            A list of images gives a list, and an array with one more axis in front an array.
            It is made grey for a model of grey patches, and the other way round. Another bit
            depth than the model's is refused.
        """
        check_convolvable(self.layout, self.options)
        self.preprocess.refuse_empty("A convolution")
        whiten = partial(convolve, forward=self.forward.affine, layout=self.layout)
        return map_images(whiten, image, self.layout)

    def derive(
        self,
        n_components: Components = _UNCHANGED,
        *,
        whiten: Whiten | None = _UNCHANGED,
        eps: float | str = _UNCHANGED,
        rotate: "Rotate | Model | None" = _UNCHANGED,
        normalize: bool = _UNCHANGED,
        pq_bytes: int | None = _UNCHANGED,
        seed: int = _UNCHANGED,
    ) -> "Model":
        """Return the model that `fit` would give with these options changed, reading no data.

        Under missing="iterative", cells stay filled as they were in this model's fit.

        Raises
        ------
        IsotropeError
            If the stored spectrum is too short or too coarse for that model.
        """
        changes: dict[str, Any] = {"n_components": n_components, "whiten": whiten, "eps": eps}
        changes |= {"normalize": normalize, "pq_bytes": pq_bytes, "seed": seed, "rotate": None}
        if rotate is _UNCHANGED:
            rotate = self if self.options.rotate == "model" else self.options.rotate
        if whiten == "cholesky" and n_components is _UNCHANGED:
            changes["n_components"] = None
        options = replace(self.options, **{k: v for k, v in changes.items() if v is not _UNCHANGED})
        options = with_rotation(options, rotate)
        spectrum, choice = derive(self.spectrum, self.options, options)
        signs = self if options.signs else None
        projection = project(spectrum, options, choice.k, choice.eps)
        model = Model(
            self.layout, options, spectrum, choice, projection, self.plan, self.n_excluded
        )
        return oriented(model, rotate, signs)

    def loadings(self, kind: Loadings = "weights", as_frame: bool = False) -> Any:
        """Return a (d, k) table that relates each feature to each component, after `rotate`.

        ZCA and Cholesky models give those of their principal components.

        Parameters
        ----------
        kind : {"weights", "correlations", "pattern", "contributions", "cos2"}
            The unit vector that each score is taken along, among the scaled features; the
            correlations of features with scores, about 0 if the fit does not centre; the
            standardised coefficients that rebuild features from scores, which differ from the
            correlations only where scores correlate; each feature's share of a component, summing
            to 1; or the squared correlations.
        as_frame : bool
            Return a pandas DataFrame with the features' names as its index.
        """
        check_choice("kind", kind, LOADINGS)
        table = self.scores.loadings(kind)
        if not as_frame:
            return table
        import pandas as pd

        from isotrope._io.tables.results import output_names

        features = pd.Index(output_names(self.layout), name="feature")
        return pd.DataFrame(table, features, list(component_names(self.n_components)))

    def summary(self, max_components: int = 10, max_features: int = 100) -> Summary:
        """Return the eigenvalues, the sorted loadings and the main findings, ready to print.

        Tables stop after `max_components`. Of more than `max_features` features, a fifth of that
        number are listed: those with the largest loadings.
        """
        return summarise(
            self,
            whole_number("max_components", max_components, least=1),
            whole_number("max_features", max_features, least=1),
        )

    def save(self, path: StrPath) -> None:
        """Write one safetensors file, replacing an old one only when the new one is complete."""
        from isotrope._api.file_format import model_bytes
        from isotrope._io.storage.atomic import atomic_write

        with atomic_write(path, "model") as file:
            file.write(model_bytes(self))

    @property
    def n_samples(self) -> int | float:
        """The number of rows that were fitted, or their total weight."""
        count = self.spectrum.stats.n_samples
        return int(count) if count.is_integer() else count

    @property
    def n_dropped(self) -> int:
        """The rows that missing="drop" left out."""
        return self.spectrum.stats.n_dropped

    @property
    def n_filled(self) -> int:
        """The missing cells that the fit filled in."""
        return self.spectrum.stats.n_filled

    @property
    def converged(self) -> bool:
        """False if missing="iterative" stopped at its limit while the filled cells still moved."""
        return self.spectrum.stats.converged

    @property
    def empty_features(self) -> Array:
        """The flat positions of the features that were missing in every row, and are left out."""
        return self.spectrum.stats.empty.copy()

    @property
    def n_features(self) -> int:
        return self.layout.size

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def axis(self) -> int | None:
        """The axis of an array that holds the features, if the fit was given one."""
        return self.layout.axis

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.layout.names is None else list(self.layout.names)

    @property
    def n_components(self) -> int:
        return self.choice.k

    @property
    def whiten(self) -> Whiten | None:
        return self.options.whiten

    @property
    def eps(self) -> float:
        """The ε in use, in the units of the eigenvalues; 0 without whitening."""
        return self.choice.eps

    @property
    def error_bound(self) -> float:
        """The fit's own bound on the relative error of each kept λ + ε."""
        return self.choice.error

    @property
    def rank(self) -> int:
        """The number of directions that are not null; a lower bound unless `rank_is_exact`."""
        return self.spectrum.rank

    @property
    def rank_is_exact(self) -> bool:
        """False if a large fit of a few components left the smallest directions unresolved."""
        return self.spectrum.rank_is_exact

    @property
    def mean(self) -> Floats:
        """(d,) What is subtracted from each sample; zeros without centring."""
        return _read_only(self.projection.mean)

    @property
    def scale(self) -> Floats:
        """(d,) What each column is then divided by; ones without scaling."""
        return _read_only(self.projection.scale)

    @property
    def components(self) -> Floats:
        """(k, d) The principal axes, as orthonormal rows."""
        return _read_only(self.spectrum.axes[: self.n_components])

    @property
    def eigenvalues(self) -> Floats:
        """Every eigenvalue that was computed, descending; at least k of them."""
        return _read_only(self.spectrum.eigenvalues)

    @property
    def total_variance(self) -> float:
        return self.spectrum.total_variance

    @property
    def variance_ratio(self) -> Floats:
        """Each eigenvalue's share of the total variance."""
        return _read_only(self.eigenvalues / (self.total_variance or 1))

    @property
    def explained_variance_ratio(self) -> Floats:
        """(k,) The share of the total variance that each output explains, after any rotation."""
        return _read_only(self.scores.variances() / (self.total_variance or 1))

    @property
    def communalities(self) -> Floats:
        """(d,) The share of each feature's variance that the kept components explain."""
        return _read_only(self.scores.communalities())

    @property
    def component_correlation(self) -> Floats:
        """(k, k) The correlations between the outputs, after any rotation."""
        return _read_only(self.scores.correlation())

    @property
    def variance_retained(self) -> float:
        """The share of the total variance in the kept components."""
        kept = float(self.eigenvalues[: self.n_components].sum())
        return min(kept / self.total_variance, 1.0) if self.total_variance else 1.0

    @cached_property
    def matrix(self) -> Floats:
        """(d, outputs) The linear part: (X − mean) @ matrix is the output before unit length."""
        affine = self.forward.affine
        if (size := 16 * affine.n_in * affine.n_out) > 1 << 26 and size > free_memory():
            raise IsotropeError(
                f"Forming this {affine.n_in:,} × {affine.n_out:,} matrix takes "
                f"{describe_bytes(size)}, which is more than is free.",
                "Use transform, which applies it in factors, or components.",
            )
        weights = affine.folded(np.arange(affine.n_out))[0]
        return _read_only(self.projection.on_stored_values(weights))

    @cached_property
    def levels(self) -> Levels:
        """What integer outputs stand for: `int8_step`, `int4_start`, `int4_step`, `codebooks`."""
        levels = self.projection.levels or levels_for(
            *self.projection.output_moments(self.spectrum, self.options), self.options
        )
        start, step = _read_only(levels.int4_start), _read_only(levels.int4_step)
        return replace(levels, int4_start=start, int4_step=step)

    @cached_property
    def preprocess(self) -> Preprocess:
        stats, options = self.spectrum.stats, self.options
        complete = stats.completion or partial(complete_by, self.spectrum, options, self.choice.k)
        return Preprocess(
            options.missing, stats.column_means, complete, stats.empty, options.center_rows
        )

    @cached_property
    def forward(self) -> Map:
        options, (target, blank) = self.options, self._outputs()
        check = self._float32_check(options.normalize)
        affine = self.projection.forward(check, is_triangular=options.whiten == "cholesky")
        return Map(affine, self.layout, target, self.preprocess, blank, options.normalize)

    def encoder(self, dtype: Dtype | None) -> Map:
        """Return `forward` with outputs of this type."""
        return self.forward if dtype is None else self.forward.encoded(dtype, self.levels)

    @cached_property
    def round_trip(self) -> Map:
        affine = self.projection.round_trip(self._float32_check(normalizes=False))
        return Map(affine, self.layout, self.layout, self.preprocess, self.empty_features)

    @cached_property
    def backward(self) -> Map:
        projection = self.projection
        if self.options.normalize:
            length = np.linalg.norm(projection.output_moments(self.spectrum, self.options)) or 1
            gains, rest_gain = projection.gains / length, float(projection.rest_gain / length)
            projection = replace(projection, gains=gains, rest_gain=rest_gain)
        source, empty = self._outputs()
        preprocess = Preprocess(self.options.missing, np.zeros(source.size), empty=empty)
        return Map(projection.inverse(), source, self.layout, preprocess, self.empty_features)

    def decoder(self, outputs: Any, dtype: Dtype | None) -> Map:
        """Return `backward` for outputs of this type, or else of the type that they show."""
        dtype = dtype or written_type(outputs, self.backward.source, self.options.pq_bytes)
        # Integer codes are approximate anyway, so a typical length will do for them.
        if self.options.normalize and (dtype is None or BITS[named_type(dtype)] > 8):
            raise IsotropeError(
                "Normalised outputs cannot be inverted, because their lengths were discarded.",
                Remedy("Reconstruct the samples instead, or fit a model without", normalize=True),
            )
        return self._backward_from(dtype)

    def _backward_from(self, dtype: Dtype | None) -> Map:
        return self.backward if dtype is None else self.backward.decoding(dtype, self.levels)

    def __repr__(self) -> str:
        chosen = f", whiten={self.whiten!r}, eps={self.eps:.3g}" if self.whiten else ""
        chosen += f", rotate={self.options.rotate!r}" * bool(self.options.rotate)
        chosen += ", normalize=True" * self.options.normalize
        names = f" ({quoted(self.layout.names)})" if self.layout.names else ""
        return (
            f"Model({self.n_samples:,} rows, {counted(self.n_features, 'feature')}{names} → "
            f"{counted(self.n_components, 'component')}, "
            f"{self.variance_retained:.2%} of the variance, "
            f"rank {'' if self.rank_is_exact else '≥ '}{self.rank:,}{chosen}"
            f"{'' if self.converged else ', not converged'})"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, field.name) for field in fields(self))

    if not TYPE_CHECKING:  # A type checker would otherwise accept any attribute.

        def __getattr__(self, name: str) -> Any:
            is_near = name.endswith("_") and name[:-1] in dir(Model)
            if advice := f"model.{name[:-1]}" if is_near else _FOR_SCIKIT_LEARN.get(name):
                raise AttributeError(
                    f"{name} is scikit-learn's name, which a Model does not have.\n"
                    f"Use {advice}, or the scikit-learn estimator isotrope.PCA."
                )
            return object.__getattribute__(self, name)

    @cached_property
    def scores(self) -> Scores:
        """ZCA and Cholesky models are described by their principal components."""
        k, projection = self.n_components, self.projection
        deviations = np.sqrt(column_variances(self.spectrum.stats, self.options))
        matrices: Any = (projection.rotation, projection.undo_rotation)
        rotation = matrices if self.options.rotate else None
        return Scores(
            self.components.T, self.eigenvalues[:k], deviations, projection.gains[:k], rotation
        )

    def _outputs(self) -> tuple[Layout, Array]:
        """Return the outputs' layout, and the positions that stand for empty features."""
        layout, empty = self.layout, self.spectrum.stats.empty
        if self.projection.rotates_back:
            return replace(layout, depth=None), empty
        if self.options.whiten == "cholesky":
            dims = layout.dims if len(layout.shape) == 1 else None
            return replace(layout, shape=(layout.size,), kind="array", depth=None, dims=dims), empty
        return component_layout(self.choice.k, layout.axis, layout.ndim), NO_FEATURES

    def _float32_check(self, normalizes: bool) -> Check:
        whitens = bool(self.options.whiten)
        return partial(suits_float32, self.projection, self.spectrum, whitens, normalizes)


def component_names(k: int) -> tuple[str, ...]:
    return tuple(f"pc{i + 1}" for i in range(k))


@lru_cache(maxsize=16)
def component_layout(k: int, axis: int | None, ndim: int | None) -> Layout:
    names = component_names(k)
    return Layout((k,), names, axis=axis, ndim=ndim, dims=(Dimension("component", names),))


def as_model(given: object, user: str) -> Model:
    """Return a model or a fitted estimator's model, and refuse anything else for this `user`."""
    if isinstance(model := getattr(given, "model_", given), Model):
        return model
    raise IsotropeError(
        f"{user} needs a Model or a fitted estimator, and this {type(given).__name__} is neither.",
        "Give the result of isotrope.fit or isotrope.load, or an isotrope estimator after its fit.",
    )


def oriented(model: Model, rotate: Rotate | Model | None, signs: Model | None) -> Model:
    """Return a model of the principal axes with the signs and the rotation that were asked for."""
    layout, options, choice = model.layout, model.options, model.choice
    spectrum, projection = model.spectrum, model.projection
    if signs is not None:
        spectrum = with_axis_signs(spectrum, signs.spectrum)
        projection = project(spectrum, options, choice.k, choice.eps)
    if isinstance(rotate, Model):
        check_earlier_models(layout, choice.k, rotate, None)
        projection = aligned(projection, spectrum, options, rotate.projection, bool(rotate.whiten))
        # Old and new codes can be compared only if they share their levels.
        if _share_units(rotate, options, projection):
            projection = replace(projection, levels=rotate.levels)
            options = replace(options, pq_bytes=rotate.options.pq_bytes)
    elif rotate is not None:
        projection = rotated(projection, spectrum, options)
        if signs is not None and rotate != "random":
            projection = with_output_signs(projection, spectrum, signs.loadings())
    return replace(model, options=options, spectrum=spectrum, projection=projection)


def with_rotation(options: Options, rotate: Rotate | Model | None) -> Options:
    """Return the options with the argument `rotate` in them."""
    if isinstance(rotate, Model):
        k = options.n_components or rotate.forward.affine.n_out
        return replace(options, rotate="model", n_components=k)
    if rotate is not None and not (isinstance(rotate, str) and rotate in ROTATIONS):
        is_text = isinstance(rotate, str)
        given = f'"{locate(rotate)}"' if is_text else f"of type {type(rotate).__name__}"
        raise IsotropeError(
            f"rotate is {given}, which is not known.",
            f"Give {quoted(ROTATIONS)}, or a Model to align with.",
        )
    return replace(options, rotate=rotate)


def check_earlier_models(layout: Layout, k: object, rotate: object, signs: object) -> None:
    """Refuse to align with a model of other features, or to rotate to other than k outputs."""
    if not isinstance(signs, Model | None):
        raise IsotropeError(
            f"signs is of type {type(signs).__name__}.",
            "Give an earlier Model, such as the result of isotrope.load or an estimator's model_.",
        )
    for earlier in (model.layout for model in (rotate, signs) if isinstance(model, Model)):
        earlier.check_depth(layout.depth, "the data", "the model to align with")
        problem = earlier.difference_from(layout)
        if not problem and earlier.names and layout.names and earlier.names != layout.names:
            problem = f"its columns are {quoted(earlier.names)}, not {quoted(layout.names)}"
        if problem:
            raise IsotropeError(
                f"The model to align with has other features: {problem}.",
                Remedy("Give the same features in the same order, as chosen by", columns=...),
            )
    if isinstance(rotate, Model) and isinstance(k, int) and k != (n := rotate.forward.affine.n_out):
        raise IsotropeError(
            f"The model to align with has {n:,} outputs, and this one would have {k:,}.",
            Remedy("Leave out the rotation, or keep as many with", n_components=n),
        )


def _share_units(old: Model, options: Options, new: Projection) -> bool:
    units = attrgetter("whiten", "eps", "center", "center_rows", "scaling", "normalize")
    ratios = np.delete(old.scale / new.scale, np.union1d(old.empty_features, new.empty))
    is_scaled_alike = options.scaling != "given" or np.allclose(ratios, 1)
    is_coded_alike = options.pq_bytes in (None, old.options.pq_bytes)
    return units(old.options) == units(options) and is_scaled_alike and is_coded_alike


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view
