import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import traceback
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from distributed import LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.io import savemat

import isotrope
from isotrope import IsotropeError
from tests.cli.running import refusal, run
from tests.servers import HOST, LOGIN, SIGNATURE, hub_server, s3_client, web_server
from tests.support import reference_pca

X = np.random.default_rng(0).integers(0, 200, (3000, 6)).astype("f4")
HUB = "hf://datasets/lab/set"
TABLE = pa.table({"id": range(len(X)), "embedding": list(X)})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def store(seaweedfs):
    if seaweedfs is None:
        pytest.skip("needs SeaweedFS's `weed` on the PATH; conda-forge has it as seaweedfs")
    with s3_client(seaweedfs()) as started:
        yield started


@pytest.fixture
def s3(store, tmp_path):
    """The URL of an empty folder."""
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture(params=[True, False], ids=["ranges", "no ranges"])
def web(tmp_path, request):
    with web_server(tmp_path, ranges=request.param) as url:
        yield url


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def shards(store, s3):
    store.pipe(f"{s3}/data/day=1/a.parquet", parquet(TABLE[:1000]))
    store.pipe(f"{s3}/data/day=2/a.parquet", parquet(TABLE[1000:]))
    for clutter in ("_SUCCESS", "README.md", "_temporary/a.parquet", ".hidden/a.parquet"):
        store.pipe(f"{s3}/data/{clutter}", b"clutter")
    return f"{s3}/data"


def save_every_format():
    """Return the files' names, each with the rows that it holds."""
    np.save("a.npy", X)
    np.savez("a.npz", X)
    savemat("a.mat", {"x": X})
    with h5py.File("a.h5", "w") as file:
        file["x"] = X
    safetensors.numpy.save_file({"x": X}, "a.safetensors")
    Path("a.fbin").write_bytes(np.array(X.shape, "<u4").tobytes() + X.tobytes())
    np.insert(X.view("i4"), 0, 6, axis=1).tofile("a.fvecs")
    pq.write_table(TABLE, "a.parquet", row_group_size=1000)
    for name, form in {"a.arrow": pa.ipc.new_stream, "a.feather": pa.ipc.new_file}.items():
        with form(name, TABLE.schema) as file:
            file.write_table(TABLE, 1000)
    lines = "\n".join(map(json.dumps, TABLE.to_pylist()))
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    np.savetxt("a.csv", X, "%d", ",")
    pd.DataFrame(X[:20], columns=list("abcdef")).to_excel("a.xlsx", index=False)
    Image.fromarray(X[:20].astype("u1")).save("a.png")
    return {path.name: X[:20] if path.suffix in ".xlsx.png" else X for path in Path().iterdir()}


def test_every_format_is_read_from_the_web(web):
    for name, rows in save_every_format().items():
        assert_array_equal(np.asarray(isotrope.read(f"{web}/{name}")).reshape(-1, 6), rows, name)


def test_every_format_is_read_from_s3(store, s3):
    for name, rows in save_every_format().items():
        store.put_file(name, f"{s3}/{name}")
        assert_array_equal(np.asarray(isotrope.read(f"{s3}/{name}")).reshape(-1, 6), rows, name)


def test_folders_and_patterns_are_listed_as_on_disk(store, shards):
    both = [shards, f"{shards}/day=1/a.parquet"]
    for given in (f"{shards}/", f"{shards}/**/*.parquet", f"{shards}/day=?", both):
        (block,) = isotrope.read(given).blocks(len(X))
        assert_array_equal(block.values, X)
        assert block.carried["day"].to_pylist() == ["1"] * 1000 + ["2"] * 2000
    for absent in (f"{shards}/none", f"{shards}/*.npy", "s3://no-bucket/a.npy"):
        with pytest.raises(IsotropeError, match="There is no file or folder s3://"):
            isotrope.read(absent)
    store.pipe(f"{shards}/_delta_log/0.json", b"{}")
    with pytest.raises(IsotropeError, match="Delta"):
        isotrope.read(f"{shards}/day=1")


def test_commands_go_from_urls_to_urls(store, s3, shards):
    model = f"{s3}/model.safetensors"
    run(f"moments {shards} -o {s3}/parts/a.moments")
    run(f"fit {s3}/parts -o {model} -k 3")
    assert_allclose(isotrope.load(model).eigenvalues[:3], reference_pca(X).eigenvalues[:3], 1e-5)
    run(f"transform {model} {shards} -o {s3}/out.npy")
    written = np.load(io.BytesIO(store.cat(f"{s3}/out.npy")))
    assert_allclose(written, isotrope.load(model).transform(X), atol=1e-3)
    run(f"report {model} -o {s3}/page.html")
    run(f"shrink {shards} --bytes 4 -o {s3}/small.parquet --model {s3}/small.safetensors")
    assert pq.read_table(io.BytesIO(store.cat(f"{s3}/small.parquet")))["id"] == TABLE["id"]
    assert isotrope.load(f"{s3}/small.safetensors").n_samples == len(X)
    run(f"export {model} -o {s3}/a.onnx")
    run(f"export {model} -o a.onnx")
    assert store.cat(f"{s3}/a.onnx") == Path("a.onnx").read_bytes()
    run(f"export {model} --to sentence-transformers -o {s3}/dense")
    assert json.loads(store.cat(f"{s3}/dense/config.json"))["out_features"] == 3
    assert b"<!DOCTYPE html>" in store.cat(f"{s3}/page.html")
    assert os.listdir() == ["a.onnx"]  # noqa: PTH208


def test_whole_images_go_from_urls_to_urls(store, s3, rng):
    for name in ("a/1.png", "b/1.png"):
        Image.fromarray(rng.integers(0, 255, (20, 20), "u1")).save("photo.png")
        store.put_file("photo.png", f"{s3}/photos/{name}")
    run(f"fit {s3}/photos --patch 3 --whiten zca -o model.safetensors")
    run(f"transform model.safetensors {s3}/photos -o {s3}/white")
    written = np.load(io.BytesIO(store.cat(f"{s3}/white/b/1.npy")))
    assert_allclose(written, isotrope.load("model.safetensors").transform_image("photo.png"))


def test_an_output_replaces_neither_its_input_nor_another_kind_of_thing(store, s3, shards):
    run(f"fit {shards} -o {s3}/model.npy")
    before = store.cat(store.find(s3))
    apply, shard = f"transform {s3}/model.npy {shards} -o", f"{shards}/day=1/a.parquet"
    assert "is the input" in refusal(f"{apply} {shard.replace('s3:', 's3a:')}")
    assert "is the input" in refusal(f"{apply} {s3}/model.npy")
    assert "lies in the input folder" in refusal(f"{apply} {shards}/out.parquet")
    assert "there is no s3://no-bucket" in refusal(f"{apply} s3://no-bucket/out.parquet")
    for place, cause in {shard: "would be lost", shards: "is a folder"}.items():
        with pytest.raises(IsotropeError, match=cause):
            isotrope.fit(X).save(place)
    assert store.cat(store.find(s3)) == before


def test_an_output_that_was_cut_off_does_not_appear(store, s3):
    isotrope.fit(X).save("model.safetensors")
    np.save("bad.npy", np.vstack([X, np.full(6, np.nan)]))
    store.pipe(f"{s3}/old.csv", b"as before")
    for name in ("old.csv", "new.parquet"):
        assert "row 3000" in refusal(
            f"transform model.safetensors bad.npy --memory 50kB -o {s3}/{name}"
        )
    assert list(store.cat(store.find(s3)).values()) == [b"as before"]


def test_an_object_that_changes_is_an_error(store, s3):
    store.pipe(f"{s3}/a.csv", b"a,b\n1,5\n4,2\n2,2\n")
    rows = isotrope.read(s3)
    store.pipe(f"{s3}/a.csv", b"a,b\n1,5\n4,2\n2,3\n")
    with pytest.raises(IsotropeError, match=r"a\.csv changed"):
        isotrope.fit(rows)
    assert np.asarray(isotrope.read(s3))[-1, -1] == 3


def test_a_page_that_changes_is_an_error(web):
    np.save("a.npy", X)
    rows = isotrope.read(f"{web}/a.npy")
    np.save("a.npy", X + 1)
    os.utime("a.npy", (0, 0))
    with pytest.raises(IsotropeError, match=r"a\.npy changed"):
        isotrope.fit(rows)
    assert_array_equal(isotrope.read(f"{web}/a.npy"), X + 1)


def test_workers_read_urls_and_need_no_shared_disk(store, s3, shards):
    quiet = {"dashboard": False, "dashboard_address": f"{HOST}:0"}
    options = {"host": HOST, "dashboard_address": None, "scheduler_kwargs": quiet}
    with (
        patch.dict(os.environ),
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
    ):
        there = f"{shards} --scheduler {cluster.scheduler_address}"
        run(f"fit {there} -o model.safetensors -k 2")
        run(f"transform model.safetensors {there} -o {s3}/out.parquet")
    written = pq.read_table(io.BytesIO(store.cat(f"{s3}/out.parquet")))
    assert written["id"] == TABLE["id"]
    assert_allclose(written["embedding"].to_pylist(), isotrope.fit(X, 2).transform(X), atol=1e-2)


def with_credentials(url):
    return [url.replace("://", f"://{LOGIN}@"), f"{url}?{SIGNATURE}"]


def test_credentials_are_used_and_never_kept(tmp_path):
    np.save("private.npy", X[:100])
    with web_server(tmp_path, ranges=True) as web:
        assert "403" in refusal(f"fit {web}/private.npy -o m")
        said = ""
        for url in with_credentials(f"{web}/private.npy"):
            said += run(f"fit {url} -o m").output + Path("m").read_text("latin-1")
            said += run(f"recall {url}").output + refusal(f"info m {url}")
        said += run(f"report m {url} -o page.html").output + Path("page.html").read_text("utf-8")
    assert "private.npy" in said
    assert "pa55" not in said
    assert "5ecret" not in said


def test_credentials_reach_no_error(tmp_path, s3):
    Path("private.parquet").write_text("damaged")
    model = isotrope.fit(X)
    with web_server(tmp_path, ranges=True) as web:
        urls = [
            *with_credentials(f"{web}/private.parquet"),
            *with_credentials(f"{web}/absent.npy"),
            f"{web}/private.npy?{SIGNATURE}-expired",
            "s3://key:pa55/5ecret@bucket/a.npy",
            f"s3://{LOGIN}@bucket/a.npy",
            f"unknown://{LOGIN}@{HOST}/a.npy",
        ]
        for url in urls:
            for use in (isotrope.fit, isotrope.load, model.save):
                with pytest.raises(IsotropeError) as caught:
                    use(url)
                said = "".join(traceback.format_exception(caught.value))
                assert "pa55" not in said
                assert "5ecret" not in said


@pytest.mark.parametrize(
    "form",
    [
        "http://{host}/private.npy?name=UTF-8%27%27a.npy&X-Amz-Signature=5ecret",
        "http://{host}/private.npy?name='a b'&key=5ecret",
        "http://{host}/private.npy#5ecret",
        "http://me:my 5ecret@{host}/private.npy",
        "HTTP://me:a/5ecret?@5ecret@{host}/private.npy",
        " http://5ecret@{host}/private.npy",
        "http://{host}/5ecret@{host}/private.npy",  # A password that starts like a port.
        "http://me:a@{host}/5ecret@{host}/private.npy",
        "simplecache::http://me:5ecret@{host}/private.npy",
        "memory://me:5ecret@folder/absent.npy?token=5ecret",
    ],
)
def test_no_spelling_of_a_secret_reaches_a_message(tmp_path, form):
    np.save("a.npy", X)
    (model := isotrope.fit(X)).save("m")
    with web_server(tmp_path) as web:
        url = form.format(host=web.removeprefix("http://"))
        uses = [isotrope.fit, isotrope.load, lambda url: isotrope.patches(url, 2)]
        uses += [lambda url: isotrope.fit(X, rotate=url), lambda url: isotrope.export(model, url)]
        uses += [lambda url: isotrope.fit([url.encode(), url])]
        uses += [lambda url: isotrope.fit(Path(url))] * url.startswith("http://")
        for use in uses:
            with pytest.raises(IsotropeError) as caught:
                use(url)
            assert "5ecret" not in "".join(traceback.format_exception(caught.value))
        for words in ("fit {}", "info {}", "fit a.npy -k {}", "fit a.npy --seed={}", "{}"):
            assert "5ecret" not in refusal(words.format(f'"{url}"'))


def test_text_that_is_no_url_of_ours_is_left_whole():
    name = "https://site/page?id=7"
    with pytest.raises(IsotropeError, match=r"page\?id=7"):
        isotrope.fit(pd.DataFrame({name: [1.5, np.nan, 2], "b": [1.5, 2, 4]}))


@pytest.mark.parametrize("compress", ["if asked", "always"])
def test_a_server_that_compresses_gives_every_row(tmp_path, compress):
    np.savetxt("a.csv", X, "%.3f", ",")
    with web_server(tmp_path, compress=compress) as web:
        assert_array_equal(isotrope.read(f"{web}/a.csv"), X)


def test_a_busy_server_is_retried_but_not_for_ever(tmp_path):
    np.save("a.npy", X)
    with web_server(tmp_path, faults=(faults := [503, None, 429, "cut", None, 502])) as web:
        assert_array_equal(isotrope.read(f"{web}/a.npy"), X)
        assert not faults
        for status, attempts in {503: 5, 403: 1}.items():
            faults[:] = [status] * 50
            with pytest.raises(IsotropeError, match=f"status {status}"):
                isotrope.read(f"{web}/a.npy")
            assert len(faults) == 50 - attempts


@pytest.mark.parametrize("start", ["", "/moved"])
def test_a_signed_url_is_sent_unchanged(tmp_path, start):
    np.save("private ~é.npy", X)
    target = f"/private%20%7e%C3%A9.npy?key=a%2Fb%3d%7E::c+d&{SIGNATURE}"
    with web_server(tmp_path, log=(log := [])) as web:
        assert_array_equal(isotrope.read(web + start + target), X)
        assert set(log) == {start + target, target}
        assert_array_equal(isotrope.read(f"{web}/private ~é.npy?{SIGNATURE}"), X)


def test_a_proxy_is_used(tmp_path, monkeypatch):
    np.save("a.npy", X)
    with web_server(tmp_path) as proxy, web_server(tmp_path, log=(direct := [])) as web:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert_array_equal(isotrope.read(f"{web}/a.npy"), X)
    assert not direct


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_needs_a_trusted_certificate(tmp_path):
    np.save("a.npy", X)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout -"
    names = ["-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HOST}"]
    made = subprocess.run([*request.split(), *names], check=True, capture_output=True)
    Path("server.pem").write_bytes(made.stdout)
    with web_server(tmp_path, "server.pem") as web:
        with pytest.raises(IsotropeError, match="certificate verify failed"):
            isotrope.read(f"{web}/a.npy")
        command = [sys.executable, "-m", "isotrope", "fit", f"{web}/a.npy", "-o", "m"]
        subprocess.run(command, check=True, env=os.environ | {"SSL_CERT_FILE": "server.pem"})
    assert_allclose(isotrope.load("m").eigenvalues, reference_pca(X).eigenvalues, 1e-5)


def test_the_hub_lists_a_folder_once_for_each_check():
    files = {
        f"data/{row:04}.parquet": parquet(TABLE[row : row + 100]) for row in range(0, 3000, 100)
    }
    names = [f"{HUB}/{name}" for name in files]
    with hub_server(files, log := []):
        for given in (f"{HUB}/data", f"{HUB}/data/*.parquet", names):
            log.clear()
            rows = isotrope.read(given)
            assert sum(path.startswith("/api/") for path in log) < 15
            log.clear()
            assert_array_equal(rows, X)
            assert log.count("/api/datasets/lab/set/tree/main/data") == 2  # Before and after.
        files["data/0000.parquet"] = parquet(TABLE[100:200])
        with pytest.raises(IsotropeError, match=r"0000\.parquet changed"):
            np.asarray(rows)


def test_an_interrupted_upload_to_the_hub_keeps_the_old_file(monkeypatch):
    class Interrupted(io.BufferedReader):
        def read(self, size=-1):
            if self.tell() or size < 0:
                raise KeyboardInterrupt
            return super().read(100)

    def open_draft(name, *args, real=open, **options):
        is_read = str(name).endswith(".partial") and "rb" in (*args, options.get("mode"))
        return Interrupted(io.FileIO(name)) if is_read else real(name, *args, **options)

    with hub_server(files := {"README.md": b"Data"}, []):
        isotrope.fit(X).save(f"{HUB}/models/a.safetensors")
        before = dict(files)
        with monkeypatch.context() as interrupted, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            interrupted.setattr("builtins.open", open_draft)
            isotrope.fit(X[:50]).save(f"{HUB}/models/a.safetensors")
        assert files == before
        assert isotrope.load(f"{HUB}/models/a.safetensors").n_samples == len(X)
        with pytest.raises(IsotropeError, match="there is no hf://datasets/lab/other"):
            isotrope.fit(X).save("hf://datasets/lab/other/a.safetensors")


def test_two_containers_of_one_account_are_two_files():
    import fsspec
    from fsspec.implementations.memory import MemoryFileSystem

    class Containers(MemoryFileSystem):
        """Names its container where a login would stand, as Azure does."""

        _strip_protocol = classmethod(lambda _, path: "/" + path.split("://")[-1].lstrip("/"))

    fsspec.register_implementation("containers", Containers, clobber=True)
    urls = [f"containers://{year}@account/a.npy" for year in ("y2025", "y2026")]
    for url, rows in zip(urls, np.split(X, 2), strict=True):
        with fsspec.open(url, "wb") as file:
            np.save(file, rows)
    assert_array_equal(isotrope.read([*urls, urls[0]]), X)


def test_other_file_systems_get_a_draft_that_is_renamed():
    import fsspec

    isotrope.fit(X).save("memory://models/a.safetensors")
    assert isotrope.load("memory://models/a.safetensors").n_samples == len(X)
    assert fsspec.filesystem("memory").find("models") == ["/models/a.safetensors"]


def test_a_file_url_is_the_same_file_as_its_path():
    np.save("a b.npy", X)
    assert "is the input" in refusal(f"fit {Path('a b.npy').absolute().as_uri()} -o 'a b.npy'")


def test_paths_need_no_fsspec_and_urls_say_how_to_get_it():
    np.save("a.npy", X)
    code = f"""
import sys, isotrope
isotrope.fit("a.npy").save("m")
assert "fsspec" not in sys.modules
for absent, url in ("fsspec", "http://{HOST}/a.npy"), ("s3fs", "s3://bucket/a.npy"):
    sys.modules[absent] = None
    try:
        isotrope.read(url)
    except isotrope.IsotropeError as error:
        print(error)
    del sys.modules[absent]
"""
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert said.stdout.count('pip install ".[remote]"') == 2
