import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    IterableDataset,
    SequentialSampler,
    TensorDataset,
)

import isotrope
from isotrope import IsotropeError
from tests.support import gaussian, reference_pca


@pytest.fixture
def pairs(rng, device):
    X = torch.tensor(gaussian(rng, 100, 12), device=device).reshape(100, 3, 4)
    return TensorDataset(X, torch.arange(100))


class Augmented(Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return 60

    def __getitem__(self, index):
        return torch.as_tensor(self.noise()), index


def one_epoch(loader):
    return torch.cat([x for x, _ in loader]).cpu().numpy()


@pytest.mark.parametrize("solver", ["auto", "qr", "gram", "krylov"])
@pytest.mark.parametrize("own_generator", [False, True])
def test_every_pass_sees_the_same_shuffled_and_shortened_epoch(pairs, solver, own_generator):
    def loader():
        generator = torch.Generator().manual_seed(1) if own_generator else None
        torch.manual_seed(0)
        return DataLoader(pairs, 32, shuffle=True, drop_last=True, generator=generator)

    expected, next_number = reference_pca(one_epoch(loader())), torch.rand(1)
    model = isotrope.fit(loader(), 3, solver=solver)
    assert (model.n_samples, model.sample_shape) == (96, (3, 4))
    assert_allclose(model.eigenvalues[:3], expected.eigenvalues[:3], rtol=1e-9)
    assert torch.rand(1) == next_number


def test_augmentations_are_replayed():
    loader = DataLoader(Augmented(lambda: torch.randn(5)), 16)
    torch.manual_seed(0)
    expected = reference_pca(one_epoch(loader))
    torch.manual_seed(0)
    assert_allclose(isotrope.fit(loader, solver="gram").eigenvalues, expected.eigenvalues, 1e-6)


def test_rows_that_cannot_be_replayed_are_refused_on_a_second_pass(rng):
    loader = DataLoader(Augmented(lambda: rng.standard_normal(5)), 16)
    assert isotrope.fit(loader).n_samples == 60
    with pytest.raises(IsotropeError, match="other rows on its second pass"):
        isotrope.fit(loader, 2, solver="krylov")


def test_a_loader_is_transformed_in_order_on_its_device(pairs, device):
    model = isotrope.fit(DataLoader(pairs, 7), 2, device=device)
    Z = model.transform(DataLoader(pairs, 7))
    torch.testing.assert_close(Z, model.transform(pairs.tensors[0]))


def test_weights_need_a_known_order(pairs):
    weights = np.arange(100) % 3
    model = isotrope.fit(DataLoader(pairs, 7), sample_weight=weights)
    expected = reference_pca(np.repeat(pairs.tensors[0].cpu().numpy(), weights, axis=0))
    assert_allclose(model.eigenvalues, expected.eigenvalues)
    with pytest.raises(IsotropeError, match="shuffle=False"):
        isotrope.fit(DataLoader(pairs, 7, shuffle=True), sample_weight=weights)


def test_samples_that_the_loader_splits_into_columns_are_refused(rng):
    with pytest.raises(IsotropeError, match="one number for each sample"):
        isotrope.fit(DataLoader(rng.standard_normal((20, 3)).tolist(), 5))


def test_a_dataset_of_unknown_length_is_read_in_batches(pairs):
    class Streamed(IterableDataset):
        def __iter__(self):
            return iter(pairs)

    model = isotrope.fit(DataLoader(Streamed(), 32))
    assert_allclose(model.eigenvalues, isotrope.fit(pairs.tensors[0]).eigenvalues)


def test_a_sampler_of_whole_batches_in_order_takes_weights(pairs):
    batches, weights = BatchSampler(SequentialSampler(pairs), 32, False), np.arange(100) % 3
    model = isotrope.fit(DataLoader(pairs, None, sampler=batches), sample_weight=weights)
    expected = isotrope.fit(pairs.tensors[0], sample_weight=weights)
    assert_allclose(model.eigenvalues, expected.eigenvalues)


@pytest.mark.parametrize(
    ("item", "options", "cause"),
    [
        (lambda x: (x, 7), {"batch_size": None}, "may be single samples"),
        (lambda x: x, {"batch_size": 10, "collate_fn": list}, "lists of samples"),
        (lambda x: ((x, x), 7), {"batch_size": 10}, "begin with a list"),
        (lambda x: ("a.png", x), {"batch_size": 10}, "begin with a tuple"),
        (lambda x: {"pixels": x, "label": 7}, {"batch_size": 10}, "dictionaries of .*pixels"),
    ],
)
def test_batches_whose_first_axis_may_not_count_samples_are_refused(pairs, item, options, cause):
    with pytest.raises(IsotropeError, match=cause):
        isotrope.fit(DataLoader([item(x) for x, _ in pairs], **options))


def test_batches_without_their_loader_are_not_taken_for_samples():
    with pytest.raises(IsotropeError, match="Pass the DataLoader itself"):
        isotrope.fit(iter(DataLoader(TensorDataset(torch.rand(400, 12)), 40)))
