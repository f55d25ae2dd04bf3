import os
import socket
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import isotrope
from isotrope._io.containers.dask import SpreadRows, write_in_order
from isotrope._io.formats.images import files as image_files
from isotrope._io.storage import cluster as connecting
from tests.cli.running import read_csv, refusal, run, write_csv
from tests.support import gaussian, reference_pca


@pytest.fixture
def on_cluster(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    return f"--scheduler {cluster.scheduler_address}"


@pytest.fixture
def shards(rng, on_cluster):
    """More files than are under way at once, with ids of two types, and one that is empty."""
    X = gaussian(rng, 1200, 6, dtype=np.float32)
    for index, rows in enumerate(np.split(np.arange(1200), [0, *range(700, 1200, 50)])):
        vectors = pa.array(list(X[rows]), pa.list_(pa.float32()))
        ids = rows.astype(np.int32 if index % 2 else np.int64)
        pq.write_table(pa.table({"id": ids, "embedding": vectors}), f"data/{index:02}.parquet")
    return X


def test_fit_and_moments_give_the_reference(shards, on_cluster):
    run(f"fit data -o direct.safetensors {on_cluster}")
    run(f"moments 'data/*.parquet' -o all.moments {on_cluster}")
    run(f"fit all.moments -o merged.safetensors {on_cluster}")
    for name in ("direct", "merged"):
        model = isotrope.load(f"{name}.safetensors")
        assert_allclose(model.eigenvalues, reference_pca(shards).eigenvalues, rtol=1e-9)


def test_transform_writes_the_same_file_as_one_machine(shards, on_cluster):
    run("fit data -o model.safetensors -k 3")
    run("transform model.safetensors data -o here.parquet")
    run(f"transform model.safetensors data -o there.parquet --memory 20kB {on_cluster}")
    here, there = (pq.read_table(f"{name}.parquet") for name in ("here", "there"))
    assert there.schema == here.schema
    assert there["id"].to_pylist() == list(range(1200))
    assert_allclose(there["embedding"].to_pylist(), here["embedding"].to_pylist(), atol=1e-6)
    assert not list(Path().glob(".*"))


def test_a_worker_that_dies_while_writing_loses_and_repeats_no_row(shards, client, tmp_path):
    def produce(part, write):
        for block in part.blocks(100):
            write(block)
            if block.start == 300 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)

    blocks = []
    write_in_order(client, produce, isotrope.read(tmp_path / "data"), blocks.append)
    assert (tmp_path / "died").exists()
    assert np.array_equal(np.concatenate([block.values for block in blocks]), shards)


def test_missing_cells_in_text_are_named_or_counted(rng, on_cluster):
    for name in "xyz":
        rows = [[f"{name}{i}", *x] for i, x in enumerate(gaussian(rng, 20, 2).tolist())]
        rows[4][2] = "" if name == "y" else 1
        write_csv(f"data/{name}.csv", ["name", "a", "b"], rows)
    run("fit data/x.csv -o model.safetensors")
    assert "y.csv" in refusal(f"fit data -o model.safetensors {on_cluster}")
    assert "y.csv" in refusal(f"transform model.safetensors data -o out.csv {on_cluster}")
    result = run(f"transform model.safetensors data -o out.csv --missing drop {on_cluster}")
    assert "1 incomplete row" in result.stderr
    assert read_csv("out.csv")["name"] == [f"{name}{i}" for name in "xyz" for i in range(20)]


def test_images_are_spread_in_groups(rng, on_cluster, monkeypatch):
    monkeypatch.setattr(image_files, "_FILES_PER_PART", 3)
    images = rng.integers(0, 256, (8, 2, 2), np.uint8)
    names = [f"{index // 3}/{index}.png" for index in range(8)]
    for name, image in zip(names, images, strict=True):
        Path("data", name).parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(f"data/{name}")
    run(f"fit data -o model.safetensors {on_cluster}")
    run(f"transform model.safetensors data -o out.csv {on_cluster}")
    assert_allclose(
        isotrope.load("model.safetensors").eigenvalues, reference_pca(images).eigenvalues
    )
    assert read_csv("out.csv")["file"] == names


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc")
def test_a_file_that_changes_before_the_workers_read_it_is_an_error(shards, client):
    rows = SpreadRows(isotrope.read("data"))
    Path("data/03.parquet").write_bytes(Path("data/04.parquet").read_bytes())
    for use in (isotrope.fit, np.asarray):
        with pytest.raises(isotrope.IsotropeError, match=r"03\.parquet changed"):
            use(rows)


def test_a_file_that_workers_cannot_see_is_refused(shards, on_cluster):
    # This path leads into each process's own working folder.
    message = refusal(f"fit /proc/self/cwd/data -o model.safetensors {on_cluster}")
    assert "cannot read /proc/self/cwd/data/00.parquet" in message
    assert "standard input" in refusal(f"fit - -o model.safetensors {on_cluster}")


def test_workers_write_the_same_codes(shards, on_cluster):
    run("fit data -o model -k 5 --rotate random --normalize")
    run(f"transform model data -o there.npy --dtype int4 {on_cluster}")
    run("transform model data -o here.npy --dtype int4")
    assert Path("there.npy").read_bytes() == Path("here.npy").read_bytes()


def test_an_unreachable_scheduler_is_refused(shards, monkeypatch):
    monkeypatch.setattr(connecting, "_PATIENCE_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert "Could not reach" in refusal(f"fit data -o model.safetensors --scheduler {address}")
