"""The recipes of the manual give what the tools of their fields give."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import isotrope
from tests.support import reference_pca

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    pytest.importorskip("xarray")
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("recipes"))
        for code in re.findall(r"^```python\n(.*?)^```$", PAGE.read_text("utf-8"), re.M | re.S):
            exec(code, names)
    return names


def test_the_recording_is_whitened_as_by_mne(made):
    mne = pytest.importorskip("mne")
    info, baseline = mne.create_info(16, 250, "eeg"), made["baseline"]
    with mne.use_log_level("error"):
        raw = mne.io.RawArray(baseline, info).set_eeg_reference(projection=True)
        noise = mne.compute_raw_covariance(raw)
        matrix, _ = mne.cov.compute_whitener(noise, raw.info, pca=False)
    expected = matrix @ (made["recording"] - baseline.mean(axis=1, keepdims=True))
    assert_allclose(made["white"], expected, atol=1e-6)


def test_the_field_has_the_modes_of_eofs(made):
    sst, modes = made["sst"], made["modes"]
    peer = pytest.importorskip("eofs.standard").Eof(sst.values, made["weights"].values[:, None])
    assert_allclose(modes.eigenvalues[:3], peer.eigenvalues(3))
    signs = np.sign((peer.pcs(npcs=3) * made["series"].values).sum(axis=0))
    assert_allclose(made["series"], peer.pcs(npcs=3) * signs, atol=1e-8)
    assert_allclose(made["pattern"], peer.eofs()[0] * signs[0], atol=1e-8)
    assert_allclose(made["smooth"] - sst.mean("time"), peer.reconstructedField(3), atol=1e-8)


def test_the_cells_have_the_scores_of_an_svd(made):
    """tests/io/formats/test_cells.py compares with scanpy's own results."""
    expected = reference_pca(made["logs"].toarray()[:, ::2])
    assert_allclose(made["embedding"], expected.standardised @ expected.components[:4].T, atol=1e-4)


def test_a_grid_that_reaches_the_pole_has_the_modes_of_eofs():
    example = pytest.importorskip("eofs.examples").example_data_path("hgt_djf.nc")
    heights = pytest.importorskip("xarray").load_dataset(example, decode_cf=False)["z"]
    weights = np.sqrt(np.cos(np.deg2rad(heights.latitude)).clip(0))
    with pytest.raises(isotrope.IsotropeError, match=r"1 / np\.fmax\(weights, 1e-6\)"):
        isotrope.fit(heights, 3, scale=1 / weights)
    modes = isotrope.fit(heights, 3, scale=1 / np.fmax(weights, 1e-6))
    peer = pytest.importorskip("eofs.standard").Eof(heights.values, weights.values[:, None])
    assert_allclose(modes.eigenvalues[:3], peer.eigenvalues(3), rtol=1e-6)
