import os
import shutil
import stat
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import isotrope
from isotrope import IsotropeError
from isotrope._io.storage.atomic import atomic_folder
from tests.cli.running import refusal, run, snapshot

X = np.random.default_rng(0).normal(size=(30, 3))
COMMANDS = {
    "model": "fit a.csv",
    "moments": "moments a.csv",
    "page": "report m",
    "table": "transform m a.csv",
} | {extra: f"export m --to {extra}" for extra in ("onnx", "faiss") if find_spec(extra)}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("a.csv", X, delimiter=",", header="a,b,c", comments="")
    np.save("x.npy", X)
    model = isotrope.fit("a.csv")
    model.save("m")
    return model


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_file_is_replaced_only_by_its_own_kind(kind):
    Path("out.csv").touch()
    run(f"{COMMANDS[kind]} -o out.csv")
    for other in COMMANDS.keys() - {kind}:
        assert "would be lost" in refusal(f"{COMMANDS[other]} -o out.csv")
    run(f"{COMMANDS[kind]} -o out.csv")
    Path("out.csv").chmod(0o444)
    assert "read-only" in refusal(f"{COMMANDS[kind]} -o out.csv")


def test_python_keeps_the_same_rules(model):
    pytest.importorskip("faiss")
    safetensors.numpy.save_file({"weight": X}, "model.safetensors")
    Path("index.faiss").write_bytes(b"IxF2\3\0\0\0")
    before = snapshot()
    for job in (
        lambda: model.save("a.csv"),
        lambda: model.save("model.safetensors"),
        lambda: isotrope.Moments.of(X).save("m"),
        lambda: isotrope.report(model, "x.npy"),
        lambda: isotrope.export(model, "index.faiss"),
    ):
        with pytest.raises(IsotropeError, match="would be lost"):
            job()
    assert snapshot() == before


def test_an_input_is_known_under_another_guise(model):
    # On Windows, only some users may make symbolic links.
    (os.link if sys.platform == "win32" else os.symlink)("a.csv", "a.html")
    for data in (isotrope.read("a.csv"), [isotrope.read("*.csv")]):
        with pytest.raises(IsotropeError, match="is the input"):
            isotrope.report(model, "a.html", data)
    out = np.load("x.npy", mmap_mode="r+")
    for data in ("x.npy", "*.npy", isotrope.read("x.npy"), np.load("x.npy", mmap_mode="r")[::-1]):
        with pytest.raises(IsotropeError, match="the input"):
            model.transform(data, out=np.asarray(out))
    assert_array_equal(np.load("x.npy"), X)
    with h5py.File("x.h5", "w") as file, pytest.raises(IsotropeError, match="the input"):
        model.transform(file.create_dataset("x", data=X), out=file["x"])


def test_another_part_of_a_mapped_file_can_take_the_results(model):
    out = np.load("x.npy", mmap_mode="r+")[15:]
    model.transform(np.load("x.npy", mmap_mode="r")[:15], out=out)
    assert_allclose(out, model.transform(X[:15]))


@pytest.mark.parametrize("words", ["- -o a.csv < a.csv", "a.csv -o - >> a.csv"])
def test_an_input_is_known_behind_a_standard_stream(words):
    before = snapshot()
    line = f'"{sys.executable}" -m isotrope transform m {words}'
    result = subprocess.run(line, shell=True, capture_output=True, text=True, check=False)
    assert "is the input" in result.stderr
    assert snapshot() == before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot sync a folder")
def test_the_folder_is_synced_once_the_file_is_in_place(model, monkeypatch):
    synced = []

    def record(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), Path("new").exists()))

    monkeypatch.setattr(os, "fsync", record)
    model.save("new")
    assert synced == [(False, False), (True, True)]


@contextmanager
def held_open(name):
    """Hold a file as its system can: Windows locks one that is open, and Linux one that runs."""
    if sys.platform == "win32":
        Path(name).write_text("a,b")
        with Path(name).open("rb"):
            yield
    elif sys.platform == "linux":
        shutil.copy(shutil.which("bash"), name)
        with subprocess.Popen([f"./{name}"], stdin=subprocess.PIPE):
            yield
    else:
        pytest.skip("this system locks no files")


def test_an_output_that_is_held_open_is_found_before_the_work(model):
    np.save("bad.npy", np.full((5, 3), np.inf))
    with held_open("out.csv"):
        assert "Close the file" in refusal("transform m bad.npy -o out.csv")
        with pytest.raises(IsotropeError, match="Close the file"):
            model.save("out.csv")
    run("transform m a.csv -o out.csv")


def test_a_folder_of_results_is_made_with_ordinary_permissions(model):
    Path("plain").mkdir()
    isotrope.export(model, "dense", "sentence-transformers")
    with atomic_folder(Path("plain")) as drafts:
        assert drafts.stat().st_mode == Path("dense").stat().st_mode == Path("plain").stat().st_mode
    assert not drafts.exists()
