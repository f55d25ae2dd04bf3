"""`Model`: the operations on a fit, and the maps that carry them out."""

from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from isotrope._api.derive import check_earlier_models, derive, oriented, with_rotation
from isotrope._api.fitted import Fitted, read_only
from isotrope._api.impute import impute
from isotrope._api.map import Map
from isotrope._api.summary import Summary, summarise
from isotrope._backends import Array, Floats, is_tensor
from isotrope._base.errors import IsotropeError, Remedy
from isotrope._base.layout import Dimension, Layout
from isotrope._base.memory import free_memory
from isotrope._base.options import (
    LOADINGS,
    Components,
    Dtype,
    Loadings,
    Rotate,
    Whiten,
    check_choice,
    whole_number,
)
from isotrope._base.threads import cached_property
from isotrope._base.wording import describe_bytes
from isotrope._core.convolve import check_convolvable, convolve
from isotrope._core.preprocess import Preprocess
from isotrope._core.probabilistic import complete_by
from isotrope._core.quantise import BITS, decode, named_type, written_type
from isotrope._core.rows import NO_FEATURES
from isotrope._io.containers.frames import sample_rows
from isotrope._io.formats.images.files import map_images
from isotrope._io.matching import batch_of_one
from isotrope._io.recognise import as_rows
from isotrope._io.storage.atomic import atomic_write
from isotrope._io.storage.location import StrPath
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
_ONLY_IN_ESTIMATORS = {
    *("singular_values_", "noise_variance_", "score", "score_samples"),
    *("get_covariance", "get_precision", "get_params", "set_params", "set_output"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Model(Fitted):
    """Principal axes and a whitening, ready to apply. `isotrope.fit` and `load` make one.

    A model never changes, and its arrays are read-only float64.

    Attributes
    ----------
    plan : Plan
        How it was fitted.
    n_excluded : int
        The rows that robust=True left out as outliers.
    """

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
        return self.encoder(dtype)(X, out)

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
        check_earlier_models(self.layout, choice.k, rotate, None)
        projection = oriented(spectrum, options, choice, rotate, self if options.signs else None)
        options, spectrum = projection.options, projection.spectrum
        return Model(self.layout, options, spectrum, choice, projection, self.plan, self.n_excluded)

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
        table = self.leading_loadings(kind, self.n_components)
        if not as_frame:
            return table
        import pandas as pd

        from isotrope._io.tables.results import output_names

        features = pd.Index(output_names(self.layout), name="feature")
        components = list(output_names(component_layout(self.n_components)))
        return pd.DataFrame(table, features, components)

    def summary(self, max_components: int = 10, max_features: int = 100) -> Summary:
        """Return the eigenvalues, the sorted loadings and the main findings, ready to print.

        Tables stop after `max_components`. Of more than `max_features` features, a fifth of that
        number are listed: those with the largest loadings.
        """
        most_components = whole_number("max_components", max_components, least=1)
        return summarise(self, most_components, whole_number("max_features", max_features, least=1))

    def save(self, path: StrPath) -> None:
        """Write one safetensors file, replacing an old one only when the new one is complete."""
        from isotrope._api.file_format import model_bytes

        with atomic_write(path, "model") as file:
            file.write(model_bytes(self))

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
        return read_only(self.projection.on_stored_values(weights))

    @cached_property
    def preprocess(self) -> Preprocess:
        stats, options = self.spectrum.stats, self.options
        complete = stats.completion or partial(complete_by, self.spectrum, options, self.choice.k)
        return Preprocess(
            options.missing, stats.column_means, complete, stats.empty, options.center_rows
        )

    @cached_property
    def forward(self) -> Map:
        affine, (target, blank) = self.projection.forward(), self._outputs()
        return Map(affine, self.layout, target, self.preprocess, blank, self.options.normalize)

    def encoder(self, dtype: Dtype | None) -> Map:
        """Return `forward` with outputs of this type."""
        return self.forward if dtype is None else self.forward.encoded(dtype, self.levels)

    @cached_property
    def round_trip(self) -> Map:
        affine = self.projection.round_trip()
        return Map(affine, self.layout, self.layout, self.preprocess, self.empty_features)

    @cached_property
    def backward(self) -> Map:
        source, empty = self._outputs()
        preprocess = Preprocess(self.options.missing, np.zeros(source.size), empty=empty)
        return Map(self.projection.inverse(), source, self.layout, preprocess, self.empty_features)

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

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, field.name) for field in fields(self))

    if not TYPE_CHECKING:  # A type checker would otherwise accept any attribute.

        def __getattr__(self, name: str) -> Any:
            is_near = name.endswith("_") and name[:-1] in dir(Model)
            advice = f"model.{name[:-1]}" if is_near else _FOR_SCIKIT_LEARN.get(name)
            if advice or name in _ONLY_IN_ESTIMATORS:
                raise AttributeError(
                    f"{name} is scikit-learn's name, which a Model does not have.\n"
                    f"Use {f'{advice}, or ' if advice else ''}the estimator isotrope.PCA."
                )
            return object.__getattribute__(self, name)

    def _outputs(self) -> tuple[Layout, Array]:
        """Return the outputs' layout, and the positions that stand for empty features."""
        layout, empty = self.layout, self.spectrum.stats.empty
        if self.options.rotates_back:
            return replace(layout, depth=None), empty
        if self.options.whiten == "cholesky":
            dims = layout.dims if len(layout.shape) == 1 else None
            return replace(layout, shape=(layout.size,), kind="array", depth=None, dims=dims), empty
        return component_layout(self.choice.k, layout.axis, layout.ndim), NO_FEATURES


@lru_cache(maxsize=16)
def component_layout(k: int, axis: int | None = None, ndim: int | None = None) -> Layout:
    """Return the layout of k scores, which are named pc1, pc2 and so on."""
    names = tuple(f"pc{i + 1}" for i in range(k))
    return Layout((k,), names, axis=axis, ndim=ndim, dims=(Dimension("component", names),))


def as_model(given: object, user: str) -> Model:
    """Return a model or a fitted estimator's model, and refuse anything else for this `user`."""
    model = given if isinstance(given, Model) else getattr(given, "model_", None)
    if isinstance(model, Model):
        return model
    raise IsotropeError(
        f"{user} needs a Model or a fitted estimator, and this {type(given).__name__} is neither.",
        "Give the result of isotrope.fit or isotrope.load, or an isotrope estimator after its fit.",
    )
