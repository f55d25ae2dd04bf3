import gzip
import os
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import io, sparse

import isotrope
from isotrope import IsotropeError
from tests.cli.running import facts, refusal, run
from tests.support import symlink

X = np.array([[1.5, 2, 9], [4, 0.5, 3], [2.5, 7, 1], [8, 3, 6.5]])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(*names, values=X):
    frame = pd.DataFrame(values, columns=list("abc"))
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        match path.suffix:
            case ".parquet":
                frame.to_parquet(path)
            case ".xlsx":
                frame.to_excel(path, index=False)
            case ".npy":
                np.save(path, values)
            case ".npz":
                sparse.save_npz(path, sparse.csr_array(values))
            case ".mat":
                io.savemat(path, {"x": values})
            case ".png" | ".jpg":
                Image.fromarray((values * 20).astype(np.uint8)).save(path)
            case _:
                frame.to_csv(path, index=False)


def tables_in(paths):
    return len(np.asarray(isotrope.read(paths))) / len(X)


def test_documentation_is_a_file_never_a_folder():
    save(*(f"d/{name}/x.csv" for name in ("license", "notice", "site=gov.md", "_old")))
    save("d/README.txt", "d/notice/LICENSE", "d/.git/x.csv", "d/__MACOSX/x.csv")
    assert [tables_in(path) for path in ("d", "d/*", "d/**", "d/*/*.csv")] == [4] * 4
    assert tables_in("d/README.txt") == tables_in("d/*/LICENSE") == 1


def test_private_names_among_parquet_are_skipped_as_pyarrow_skips_them():
    save("_u/a.parquet", "_u/b/c.parquet", "_u/_b.parquet", "_u/_log.txt", "_u/_SUCCESS")
    save("_u/_temporary/0/a.parquet", "_u/_staging/a.parquet", "_u/b/_x/a.parquet")
    expected = pyarrow.dataset.dataset(Path("_u").absolute()).count_rows() / len(X)
    assert [tables_in(path) for path in ("_u", "_u/*", "_u/**/*.parquet")] == [expected] * 3
    assert tables_in("_u/_staging") == tables_in("_u/_b*") == 1
    said = facts(run("fit _u -o m"))["Files"]
    assert said.startswith(f"2 read, 6 passed over: {Path('_u/_SUCCESS')}")
    from_a_shell = "_u/_SUCCESS _u/_staging _u/_temporary _u/a.parquet _u/b"
    assert facts(run(f"fit {from_a_shell} -o m"))["Rows"] == "8"


def test_a_job_that_has_finished_nothing_gives_no_rows():
    save("u/_temporary/0/a.parquet")
    for path in ("u", "u/**/*.parquet"):
        with pytest.raises(IsotropeError, match="no data files"):
            isotrope.read(path)


def test_photographs_and_partitions_may_start_with_an_underscore():
    save("p/_DSC0001.jpg", "p/DSC0002.jpg", "t/_year=1/a.parquet", "t/_year=2/a.parquet")
    assert (isotrope.read("p").n_rows, tables_in("t")) == (2, 2)
    save("p/labels.parquet")
    assert isotrope.patches(["p", "p/*.jpg"], 3).n_rows == 2
    said = facts(run("fit p --patch 2 -o m"))["Files"]
    assert said == f"2 read, 1 passed over: {Path('p/labels.parquet')}"


def test_a_file_counts_once_under_its_real_name():
    save("d/t.parquet/y=1/a.parquet", "d/t.parquet/y=2/a.parquet")
    symlink(Path("d/t.parquet/latest"), "y=2")
    Path("d/t.parquet/y=1/b.parquet").hardlink_to("d/t.parquet/y=1/a.parquet")
    for paths in ("d", "d/**", "d/**/*.parquet", ["d", "d/t.parquet/y=1", Path("d").absolute()]):
        (block,) = isotrope.read(paths).blocks(100)
        assert block.carried["y"].to_pylist() == ["1"] * 4 + ["2"] * 4


def test_moments_in_a_folder_count_once_whatever_their_suffix():
    Path("d").mkdir()
    for name in ("a.moments", "b.safetensors"):
        isotrope.Moments.of(X).save(f"d/{name}")
    isotrope.fit(X).save("d/model.safetensors")
    symlink(Path("d/latest.moments"), "a.moments")
    assert isotrope.fit("d").n_samples == isotrope.fit("d/*").n_samples == 8
    assert facts(run("fit d -o m"))["Rows"] == "8"


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/00001-5f3c.gz.metadata.json", "Iceberg"),
    ],
)
def test_tables_with_a_log_are_refused_by_every_way_in(log, name):
    files = ["lake/t/data/a.parquet", "lake/t/data/b.parquet"]
    save(*files, f"lake/t/{log}")
    for paths in ("lake", "lake/t", "lake/t/data", "lake/**/*.parquet", "lake/t/data/a*", files):
        with pytest.raises(IsotropeError, match=f"{name} table.*deleted"):
            isotrope.fit(paths)
    assert tables_in(files[0]) == 1


def test_a_folder_named_metadata_is_no_iceberg_table():
    save("t/data/a.parquet", "t/metadata/2024-report.pdf.metadata.json")
    assert tables_in("t/data") == 1


@pytest.mark.parametrize("others", [(), ("b",)])
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".npy", ".npz", ".mat", ".png"])
def test_a_file_that_changes_after_it_was_opened_is_an_error(suffix, others):
    save(*(f"d/{name}{suffix}" for name in ("a", *others)))
    tick = time.time() + 3600  # The file is still new when it is opened, however slow this test is.
    os.utime(f"d/a{suffix}", (tick, tick))
    rows = isotrope.read("d")
    np.asarray(rows)
    save(f"d/a{suffix}", values=X[:, ::-1])
    # As when both writes fall within one tick of the clock.
    os.utime(f"d/a{suffix}", (tick, tick))
    for use in (np.asarray, isotrope.Moments.of):
        with pytest.raises(IsotropeError, match=f"a{suffix} changed"):
            use(rows)


def test_a_change_during_a_pass_is_an_error():
    save("a.npy", "a.png")
    os.utime("a.npy", (0, 0))
    for name, rows in {
        "a.npy": isotrope.read("a.npy"),
        "a.png": isotrope.patches("a.png", 1),
    }.items():
        blocks = rows.blocks(2)
        next(blocks)
        save(name, values=X + 1)
        with pytest.raises(IsotropeError, match="changed"):
            list(blocks)


def test_a_new_link_or_mode_is_no_change():
    save("a.csv")
    rows = isotrope.read("a.csv")
    Path("backup").hardlink_to("a.csv")
    Path("a.csv").chmod(0o400)
    assert_array_equal(rows, X)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_named_xls_is_read(encoding):
    pd.DataFrame(X, columns=list("abc")).to_csv("a.xls", sep="\t", index=False, encoding=encoding)
    Path("a.xls.gz").write_bytes(gzip.compress(Path("a.xls").read_bytes()))
    assert_array_equal(isotrope.read("a.xls"), X)
    assert_array_equal(isotrope.read("a.xls.gz", encoding=encoding), X)


@pytest.mark.parametrize("name", ["x.txt", "x.txt.gz", "x.xls", "x.other"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 5\n2 2 7\n", "Matrix Market"),
        ("1 1:0.5 3:2\n-1 2:1.5 3:1\n1 1:2 2:4\n", "LIBSVM"),
        ('{"v": [1,2,3,4]}\n{"v": [5,7,1,2]}\n', "JSON"),
        ("<html><table><tr><td>1</td></tr></table></html>", "web page"),
    ],
)
def test_text_that_is_no_table_is_named_even_with_a_delimiter(name, text, cause):
    Path(name).write_bytes(gzip.compress(text.encode()) if "gz" in name else text.encode())
    for options in ({}, {"delimiter": " "}):
        with pytest.raises(IsotropeError, match=cause) as caught:
            isotrope.read(name, **options)
        assert "delimiter" not in str(caught.value)


@pytest.mark.parametrize("header", ["PAR1,PAR2,PAR3", "MATLAB,R,C", '{"run": 7}\na,b,c'])
def test_a_table_that_starts_like_another_format_is_read(header):
    np.savetxt("a.csv", X, delimiter=",", header=header, comments="")
    assert_array_equal(isotrope.read("a.csv"), X)


def test_the_pattern_offered_for_mixed_formats_reaches_every_subfolder():
    save("d/a/labels.csv", "d/a/x.npy", "d/b/x.npy", "d/c/e/x.npy")
    assert tables_in(re.search('"(.*)"', refusal("fit d -o m"))[1]) == 3


def test_a_remedy_is_spelled_for_its_caller():
    save("a.other")
    assert "Python" not in refusal("fit a.other -o m")
    with pytest.raises(IsotropeError, match=r"isotrope\.read\(\.\.\., delimiter="):
        isotrope.fit("a.other")
    assert_allclose(isotrope.fit(isotrope.read("a.other", delimiter=",")).mean, X.mean(0))
    save("a.png")
    save("b.png", values=X + 1)
    run("fit a.png b.png -o m")
    save("b.png", values=X[:3])
    assert "--patch 12 (in isotrope fit)" in refusal("transform m a.png b.png -o z.npy")
    assert "with --patch 12." in refusal("fit a.png b.png -o m")


def test_a_pattern_passes_over_old_shards_beside_it():
    save("s/a.parquet", "s/b/c.parquet", "s/_old/a.parquet")
    assert facts(run("fit 's/**/*.parquet'"))["Rows"] == "8"


def test_a_name_that_exists_is_no_pattern():
    save("data[1].csv", "run[2]/a.csv", "run[2]/b.csv")
    save("data1.csv", "run2/a.csv", "out1.csv", values=X + 1)
    assert_array_equal(isotrope.read("data[1].csv"), X)
    assert_array_equal(isotrope.read("run[2]/*.csv"), np.vstack([X, X]))
    assert_array_equal(isotrope.read("data[12].csv"), X + 1)
    run("fit data[1].csv -o m")
    assert_allclose(isotrope.load("m").mean, X.mean(axis=0))
    run("transform m data1.csv -o out[1].csv")
    assert_array_equal(isotrope.read("out1.csv"), X + 1)
    assert "is the input" in refusal("transform m data[1].csv -o data[1].csv")


def test_files_come_in_one_order_on_every_system():
    # Capitals come first, and the accent that macOS splits off does not move "é" before "f".
    names = ["d/B.npy", "d/a/z.npy", "d/a.npy", "d/f.npy", "d/e\u0301.npy"]
    for place, name in enumerate(names):
        save(name, values=X + place)
    for paths in ("d", "d/**/*.npy"):
        assert_array_equal(np.asarray(isotrope.read(paths))[::4, 0], X[0, 0] + np.arange(5))


def test_loaded_rows_outlive_their_file():
    save("a.npy")
    loaded = np.asarray(isotrope.read("a.npy"))
    save("a.npy", values=X + 1)
    assert_array_equal(loaded, X)
