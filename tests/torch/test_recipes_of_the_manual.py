"""The recipes of docs/deep-learning.md give what their formulas give."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import isotrope
from tests.test_docs import ROOT, examples


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    names = {"folder": tmp_path_factory.mktemp("deep-learning")}
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng([]):
        patch.chdir(names["folder"])
        torch.manual_seed(0)
        for _, code, _ in examples(ROOT / "docs" / "deep-learning.md"):
            exec(code, names)
    return names


def by_channel(x):
    return x.detach().transpose(0, 1).flatten(1).double().numpy()


def test_the_batch_is_the_zca_of_images_of_one_contrast(made):
    rows = made["normalise_contrast"](made["images"]).flatten(1).double().numpy()
    eigenvalues, axes = np.linalg.eigh(np.cov(rows.T))
    expected = (rows[:64] - rows.mean(axis=0)) @ axes / np.sqrt(eigenvalues + 0.1) @ axes.T
    assert_allclose(made["batch"].flatten(1), expected, atol=2e-3)


def test_the_first_layer_whitens_images_from_0_to_1(made):
    model, corners = made["patch_model"], made["crops"][:, :3, :3]
    outputs = made["first_layer"](made["images"])
    assert_allclose(outputs[:, :, 0, 0], model.transform(corners), atol=1e-3)
    assert_allclose(by_channel(outputs)[:3].std(axis=1), 1, atol=0.15)


def test_the_network_learns_and_its_layer_is_saved(made):
    network, images = made["network"], made["images"]
    is_right = network(images).argmax(dim=1) == made["labels"]
    assert min(is_right[made["labels"] == label].float().mean() for label in (0, 1)) > 0.7
    inputs = network[0](images[:9]).detach()
    saved = isotrope.load(made["folder"] / "layer.safetensors")
    assert_allclose(saved.transform(inputs), made["layer"](inputs).detach(), atol=1e-3)


def test_the_hooks_collect_each_layers_covariance(made):
    for depth, found in zip((1, 3), made["covariances"], strict=True):
        expected = np.cov(by_channel(made["network"][:depth](made["images"])))
        assert_allclose(found, expected, atol=1e-5 * expected.max())


def test_the_colours_of_the_picture_are_the_first_three_scores(made):
    tokens = made["tokens"].flatten(0, 1).double().numpy()
    scores = np.linalg.svd(tokens - tokens.mean(axis=0), full_matrices=False).U[:, :3]
    correlations = np.corrcoef(scores.T, made["pictures"].reshape(-1, 3).T)[:3, 3:]
    assert_allclose(abs(correlations), np.eye(3), atol=1e-3)


def test_colouring_gives_the_moments_of_the_style(made):
    found, style = by_channel(made["stylised"]), by_channel(made["style"])
    assert_allclose(found.mean(axis=1), style.mean(axis=1), atol=1e-5)
    assert_allclose(np.cov(found), np.cov(style), atol=1e-3 * np.cov(style).max())
