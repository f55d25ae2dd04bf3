import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import isotrope
from isotrope import IsotropeError
from tests.support import covariance, gaussian, reference_pca, symlink

DATA = Path(__file__).parents[1] / "data"
SPECIFICATION = Path(__file__).parents[2] / "docs" / "model-format.md"

# The rows behind the files in DATA, as columns a, b and c.
ROWS = np.array(
    [[1, 2, 30], [2, 1, 10], [4, 7, 20], [0, 3, 60], [5, 5, 50], [3, 9, 0], [8, 4, 40.0]]
)


@pytest.fixture
def saved(rng, tmp_path):
    isotrope.fit(gaussian(rng, 50, 3), whiten="zca").save(tmp_path / "model")
    return tmp_path / "model"


def fields_of(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["isotrope"])


def test_a_version_1_model_opens_whole():
    model = isotrope.load(DATA / "model-v1.safetensors")
    expected = reference_pca(ROWS, scale="std")
    assert (model.n_samples, model.n_components, model.rank, model.eps) == (7, 2, 3, 0.1)
    assert (model.feature_names, model.whiten, model.plan.solver) == (
        list("abc"),
        "pca-cor",
        "scatter",
    )
    assert_allclose(model.eigenvalues, expected.eigenvalues)
    whitened = expected.standardised @ expected.components.T / np.sqrt(expected.eigenvalues + 0.1)
    assert_allclose(model.transform(ROWS), whitened[:, :2])
    assert_allclose(
        covariance(model.derive(3, whiten="zca", eps=0).transform(ROWS)), np.eye(3), atol=1e-12
    )


def test_a_version_2_model_opens_whole():
    model = isotrope.load(DATA / "model-v2.safetensors")
    options, expected = model.options, reference_pca(ROWS, scale="std")
    assert (model.feature_names, options.rotate, options.seed) == (list("abc"), "random", 7)
    white = expected.standardised @ expected.components.T / np.sqrt(expected.eigenvalues + 0.1)
    unit = white[:, :2] / np.linalg.norm(white[:, :2], axis=1, keepdims=True)
    outputs = model.transform(ROWS)
    assert_allclose(outputs @ outputs.T, unit @ unit.T, atol=1e-12)
    assert_allclose(model.derive(rotate=None).transform(ROWS), unit)
    # An index may hold these codes, so no later release may give others.
    assert model.transform(ROWS[0], dtype="int8").tolist() == [76, -102]
    assert model.transform(ROWS, dtype="int4").ravel().tolist() == [74, 107, 200, 56, 115, 186, 131]


def test_a_version_3_model_opens_whole(tmp_path):
    model = isotrope.load(DATA / "model-v3.safetensors")
    assert (model.options.rotate, model.options.pq_bytes) == ("promax", 1)
    expected = reference_pca(ROWS, scale="std")
    kept = expected.standardised @ expected.components[:2].T @ expected.components[:2]
    restored = model.inverse_transform(model.transform(ROWS))
    assert_allclose((restored - model.mean) / model.scale, kept, atol=1e-12)
    model.save(tmp_path / "again")
    for opened in (model, isotrope.load(tmp_path / "again")):
        codes = opened.transform(ROWS, dtype="pq")
        assert codes.ravel().tolist() == [192, 108, 136, 220, 219, 150, 98]
        assert_allclose(opened.decode(codes, "pq"), model.transform(ROWS), atol=0.25)


def test_a_version_3_model_is_written_again_as_it_was(tmp_path):
    path, again = DATA / "model-v3.safetensors", tmp_path / "again"
    isotrope.load(path).save(again)
    np.testing.assert_equal(load_file(again), load_file(path))
    # This file is older than the field layout.na.
    expected = fields_of(path) | {"sha256": fields_of(again)["sha256"]}
    expected["layout"]["na"] = []
    assert fields_of(again) == expected


def test_the_specification_alone_decodes_and_checks_pq_codes(rng, tmp_path):
    X = gaussian(rng, 200, 11) + 1
    model = isotrope.fit(X, center=False, pq_bytes=3)
    model.save(tmp_path / "model")
    arrays, codes, y = (
        load_file(tmp_path / "model"),
        model.transform(X, dtype="pq"),
        model.transform(X),
    )

    def decoded(codes):
        outputs = np.zeros((len(codes), 12))
        for byte, group in enumerate(arrays["pq_groups"].astype(int)):
            outputs[:, group] = arrays["pq_codewords"][byte, codes[:, byte]]
        return outputs[:, :11]

    def loss(codes):
        errors = y - decoded(codes)
        return errors**2 @ arrays["pq_weights"] + np.vecdot(errors, y) ** 2 / np.vecdot(y, y)

    assert_allclose(model.decode(codes, "pq"), decoded(codes), rtol=1e-6)
    # The last byte was chosen last, so no other word improves on it.
    others = [loss(np.c_[codes[:, :2], np.full(200, word)]) for word in range(256)]
    assert_allclose(loss(codes), np.min(others, axis=0), rtol=1e-3)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_saved_moments_open_whole(version):
    moments = isotrope.load(DATA / f"moments-v{version}.safetensors")
    assert moments.feature_names == list("abc")
    model = isotrope.fit(moments.merge(isotrope.Moments.of(ROWS + 1)), scale="maxabs")
    assert_allclose(
        model.eigenvalues, reference_pca(np.r_[ROWS, ROWS + 1], scale="maxabs").eigenvalues
    )


@pytest.mark.parametrize("whiten", [None, "pca", "zca", "pca-cor", "zca-cor", "cholesky"])
@pytest.mark.parametrize("n", [5, 100])
@pytest.mark.parametrize("center_rows", [False, True])
def test_the_specification_alone_applies_a_model(rng, tmp_path, whiten, n, center_rows):
    specified = {}
    exec(re.search(r"```python\n(.*?)```", SPECIFICATION.read_text("utf-8"), re.S)[1], specified)
    X, unseen = rng.random((n, 2, 4)), rng.random((3, 2, 4))
    model = isotrope.fit(X, whiten=whiten, eps="5%", center_rows=center_rows)
    model.save(tmp_path / "model")
    expected = model.transform(unseen)
    assert_allclose(specified["apply_model"](tmp_path / "model", unseen), expected, atol=1e-12)
    loaded = isotrope.load(tmp_path / "model")
    assert np.array_equal(loaded.transform(unseen), expected)
    assert (repr(loaded), loaded.plan) == (repr(model), model.plan)


@pytest.mark.parametrize("dtype", [None, "int8", "int4", "bit"])
@pytest.mark.parametrize("normalize", [False, True])
def test_the_specification_alone_gives_the_codes(rng, tmp_path, dtype, normalize):
    specified, X = {}, gaussian(rng, 200, 12)
    exec(re.search(r"```python\n(.*?)```", SPECIFICATION.read_text("utf-8"), re.S)[1], specified)
    model = isotrope.fit(X[:100], 11, rotate="random", normalize=normalize)
    model.save(tmp_path / "model")
    expected = specified["apply_model"](tmp_path / "model", 3 * X, dtype)
    for each in (model, isotrope.load(tmp_path / "model")):
        assert_allclose(each.transform(3 * X, dtype=dtype), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", ["model-v1", "moments-v1", "model-v3", "moments-v3"])
def test_the_specification_names_everything_in_a_file(name, tmp_path):
    isotrope.load(DATA / f"{name}.safetensors").save(tmp_path / name)
    text = SPECIFICATION.read_text("utf-8")
    names = [*fields_of(tmp_path / name), *load_file(tmp_path / name)]
    assert [name for name in names if not re.search(f"`{name}[`.]", text)] == []


def test_the_checksum_is_as_specified(saved):
    stated = fields_of(saved)["sha256"]
    assert (
        hashlib.sha256(saved.read_bytes().replace(stated.encode(), b"0" * 64)).hexdigest() == stated
    )


def test_any_flipped_bit_or_truncation_is_noticed(saved):
    content = saved.read_bytes()
    for at in range(0, len(content), 3):
        flipped = content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
        for damaged in (flipped, content[:at]):
            saved.write_bytes(damaged)
            with pytest.raises(IsotropeError, match=r"damaged|newer"):
                isotrope.load(saved)


def test_a_newer_file_asks_for_an_upgrade(saved):
    save_file(
        load_file(saved), saved, {"isotrope": json.dumps(fields_of(saved) | {"format_version": 4})}
    )
    with pytest.raises(IsotropeError, match=r"(?s)version 4.*Upgrade"):
        isotrope.load(saved)


def test_other_files_are_refused(tmp_path):
    save_file({"weight": np.ones(3)}, tmp_path / "network")
    with pytest.raises(IsotropeError, match="not an isotrope model"):
        isotrope.load(tmp_path / "network")
    with pytest.raises(IsotropeError, match="No such file"):
        isotrope.load(tmp_path / "absent")


def test_saving_writes_through_a_link_and_keeps_permissions(saved, tmp_path):
    saved.chmod(0o640)
    mode = saved.stat().st_mode
    symlink(tmp_path / "link", saved)
    isotrope.fit(ROWS).save(tmp_path / "link")
    assert isotrope.load(saved).n_samples == 7
    assert saved.stat().st_mode == mode
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "model"]


def test_saving_into_a_missing_folder_names_it(tmp_path):
    with pytest.raises(IsotropeError, match=r"Could not write .*absent"):
        isotrope.fit(ROWS).save(tmp_path / "absent" / "model")
