"""torch's tensors, which are read where they lie, and its DataLoader."""

import random
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    SequentialSampler,
    default_collate,
)

from isotrope._backends import BFLOAT16, DENSE
from isotrope._backends.torch import backend_on, host_tensor, numpy_type
from isotrope._base.errors import IsotropeError
from isotrope._base.wording import quoted
from isotrope._core.rows import Container, Results, Rows
from isotrope._core.sample_grid import Box
from isotrope._io.containers.arrays import ArrayRows, flat_view, layout_of
from isotrope._io.joined import StreamRows
from isotrope._io.recognise import as_rows


class _Tensor(Container):
    """Results for a tensor are a tensor on its device."""

    def restore(self, rows: Rows, results: Results) -> Any:
        return host_tensor(super().restore(rows, results))

    def unlabelled(self) -> Container:
        return self


def tensor_rows(data: Any) -> Rows:
    """Return the rows of a tensor, or of a list of tensors that are one sample each."""
    try:
        tensor = data if isinstance(data, torch.Tensor) else torch.stack(list(data))
    except (RuntimeError, TypeError) as error:
        raise IsotropeError(
            f"The list of tensors cannot be stacked ({error}).",
            "Give samples of one shape on one device, without their labels.",
        ) from error
    _check(tensor)
    is_viewable = _is_on_host(tensor) and not _is_packed(tensor)
    rows = ArrayRows(tensor.numpy(force=True)) if is_viewable else _TensorRows(tensor.detach())
    return rows.described(container=_Tensor())


def _is_on_host(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu


def _is_packed(tensor: torch.Tensor) -> bool:
    """Tell whether this is bfloat16 or an 8-bit float, for which NumPy has no type."""
    return numpy_type(tensor.dtype).itemsize != tensor.itemsize


class _TensorRows(ArrayRows):
    """A tensor that NumPy cannot view, because of its device or its type."""

    backend: Any

    def __init__(self, tensor: torch.Tensor) -> None:
        self._values, self.dtype, self.resident = tensor, numpy_type(tensor.dtype), True
        self.layout, self.n_rows = layout_of(tuple(tensor.shape)), len(tensor)
        self.backend = DENSE if _is_on_host(tensor) else backend_on(tensor.device)
        if _is_packed(tensor):
            self.packing_roundoff = torch.finfo(tensor.dtype).eps / 2

    def as_stored(self) -> Rows:
        if self.backend is not DENSE or self._values.dtype != torch.bfloat16:
            return self
        bits = self._values.view(torch.int16).numpy().view(BFLOAT16)
        return self.described(matrix=flat_view(bits))

    def _box(self, index: Box) -> Any:
        values = self._values[index]
        return values.float().numpy() if self.backend is DENSE else self.backend.workable(values)


def check_target(out: Any, data: Any) -> None:
    """Refuse a tensor that the results for `data` must not be written to."""
    if out.requires_grad:
        raise IsotropeError(
            "out requires a gradient, which results that are written into it cannot have.",
            "Give a plain tensor, or use isotrope.nn.Projection.",
        )
    if isinstance(data, torch.Tensor) and data.device == out.device:
        _check(data)
        (low, high), (out_low, out_high) = _addresses(data), _addresses(out)
        if max(low, out_low) < min(high, out_high):
            raise IsotropeError("out overlaps the input.", "Give another tensor.")


def _addresses(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.itemsize if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + length


def _check(tensor: torch.Tensor) -> None:
    if tensor.is_nested:
        problem, remedy = "is nested", "Give samples of one shape."
    elif tensor.layout != torch.strided:
        problem = f"has the layout {tensor.layout}"
        remedy = "Convert it with .to_dense(), or give a SciPy sparse matrix, which stays sparse."
    elif tensor.is_complex():
        problem, remedy = "holds complex numbers", "Give torch.view_as_real of it."
    elif tensor.is_quantized:
        problem, remedy = "is quantised", "Convert it with .dequantize()."
    elif tensor.is_meta:
        problem, remedy = "is on the meta device", "Give one that has values."
    else:
        return
    raise IsotropeError(f"The tensor {problem}.", remedy)


def loader_rows(loader: Any) -> Rows:
    """Return the rows of one epoch. Of (x, label) batches, they are the rows of x.

    A loader may shuffle, drop and augment its samples afresh on each pass.
    """
    # Workers that persist keep random states that cannot be set back from here.
    batches = _inputs(loader) if loader.persistent_workers else _Epoch(loader)
    rows = StreamRows(batches, as_rows)
    outer = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = outer.sampler if isinstance(outer, BatchSampler) else outer
    streams = isinstance(loader.dataset, IterableDataset)
    in_order = streams or isinstance(sampler, SequentialSampler)
    rows = rows.described(schema=replace(rows.schema, shuffled=not in_order))
    plain = type(loader.batch_sampler) is BatchSampler and loader.collate_fn is default_collate
    if plain and not streams and isinstance(sampler, Sized):
        dropped = len(sampler) % loader.batch_sampler.batch_size * loader.batch_sampler.drop_last
        return rows.described(n_rows=len(sampler) - dropped)
    return rows


class _Epoch:
    """The same epoch each time, because a fit of several passes must see the same rows in each.

    Every pass starts from the random state of the first, so all of them together use up as many
    random numbers as one epoch does.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        samplers = (loader, loader.sampler, getattr(loader.batch_sampler, "sampler", None))
        generators = [torch.default_generator, *(getattr(s, "generator", None) for s in samplers)]
        self._states: list[tuple[Callable[[Any], object], Any]] = [
            (random.setstate, random.getstate()),
            (np.random.set_state, np.random.get_state()),  # noqa: NPY002 (augmentations use it)
            *((g.set_state, g.get_state()) for g in generators if isinstance(g, torch.Generator)),
        ]
        self._checksum: int | None = None

    def __iter__(self) -> Iterator[Any]:
        for restore, state in self._states:
            restore(state)
        checksum: Any = 0
        for batch in _inputs(self._loader):
            yield batch
            checksum = checksum + _sum_of_bits(batch)
        if self._checksum not in (None, int(checksum)):
            raise IsotropeError(
                "The DataLoader yielded other rows on its second pass than on its first.",
                "Switch off its random steps, or have it read only once by passing "
                "(x for x, _ in loader).",
            )
        self._checksum = int(checksum)


def _inputs(loader: DataLoader[Any]) -> Iterator[Any]:
    for index, batch in enumerate(loader):
        inputs, *labels = batch if isinstance(batch, list | tuple) else [batch]
        if not index:
            _check_batch(loader, inputs, labels)
        yield inputs


def _check_batch(loader: DataLoader[Any], inputs: Any, labels: list[Any]) -> None:
    """Refuse a batch whose first axis may not count samples."""
    shape, batched = getattr(inputs, "shape", None), loader.batch_sampler is not None
    remedy = "Have its dataset return x or (x, label), where x is a tensor or an array"
    stacks = loader.collate_fn is default_collate or (shape or ())[:1] == (1 + len(labels),)
    has_one_label = labels and (np.isscalar(labels[0]) or getattr(labels[0], "ndim", None) == 0)
    if isinstance(inputs, Mapping):
        problem = f"batches are dictionaries of {quoted(list(map(str, inputs)))}"
        remedy = "Pick the features, as in (batch[name] for batch in loader)"
    elif shape is None:
        problem = f"batches begin with a {type(inputs).__name__}"
    elif labels and 1 + len(labels) == loader.batch_size and not stacks:
        problem, remedy = "batches are lists of samples", "Have its collate_fn stack them"
    elif batched and len(shape) == 1:
        problem = "batches begin with one number for each sample"
    elif not batched and len(shape) > 1 and has_one_label:
        problem = f"items have shape {tuple(shape)} and one label, so they may be single samples"
        remedy = "Give it a batch_size or, if they are blocks of samples, leave out the label"
    else:
        return
    raise IsotropeError(f"The DataLoader's {problem}.", f"{remedy}.")


def _sum_of_bits(batch: Any) -> Any:
    """Return an exact sum, which the order of the rows cannot change, on the batch's device."""
    if not isinstance(batch, torch.Tensor):
        return 0
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return batch.detach().view(integers[batch.itemsize]).sum()
