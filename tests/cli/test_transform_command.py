from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import isotrope
from tests.cli.running import facts, read_csv, refusal, run, write_csv
from tests.support import covariance, gaussian, reference_pca

SUFFIXES = ["npy", "parquet", "csv"]


def numbers(columns, names):
    return np.array([[cell or "nan" for cell in columns[name]] for name in names], float).T


@pytest.fixture
def vectors(rng):
    X = gaussian(rng, 40, 4, dtype=np.float32)
    cells = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), 4)
    pq.write_table(pa.table({"serial": 2**62 + np.arange(40), "text": cells}), "vectors.parquet")
    return X


@pytest.fixture
def faces(rng):
    pixels = rng.integers(0, 256, (30, 2, 2, 3), np.uint8)
    Path("faces").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(f"faces/{index:02}.png")
    return pixels


def test_scores_match_the_reference_and_follow_the_carried_columns(table):
    run("fit table.csv -o model -k 2")
    result = run("transform model table.csv -o scores.csv --memory 1kB")
    scores, reference = read_csv("scores.csv"), reference_pca(table)
    assert list(scores) == ["id", "name", "pc1", "pc2"]
    assert_allclose(
        numbers(scores, ["pc1", "pc2"]), reference.standardised @ reference.components[:2].T
    )
    assert (result.stdout, result.stderr) == ("", "Wrote 40 rows of 2 values to scores.csv\n")
    assert run("transform model table.csv -o -").stdout == Path("scores.csv").read_text()


def test_npy_is_said_to_lose_carried_columns(table):
    run("fit table.csv -o model --whiten pca")
    assert "(id, name)" in run("transform model table.csv -o white.npy").stderr
    assert_allclose(covariance(np.load("white.npy")), np.eye(3), atol=1e-10)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("whiten", ["pca", "zca", "pca-cor", "zca-cor", "cholesky"])
def test_tables_come_back(table, whiten, suffix):
    run(f"fit table.csv -o model --whiten {whiten}")
    run(f"transform model table.csv -o white.{suffix}")
    run(f"inverse model white.{suffix} -o back.csv")
    back = read_csv("back.csv")
    assert_allclose(numbers(back, "abc"), table)
    assert back.get("id") == (None if suffix == "npy" else read_csv("table.csv")["id"])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("whiten", ["pca", "zca", "cholesky"])
def test_vectors_come_back_beside_carried_numbers(vectors, whiten, suffix):
    run(f"fit vectors.parquet -o model --whiten {whiten}")
    run(f"transform model vectors.parquet -o white.{suffix}")
    run(f"inverse model white.{suffix} -o back.csv")
    back = read_csv("back.csv")
    assert_allclose(numbers(back, ["x1", "x2", "x3", "x4"]), vectors, atol=1e-5)
    assert back.get("serial") == (None if suffix == "npy" else [f"{2**62 + i}" for i in range(40)])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("whiten", ["pca", "zca", "cholesky"])
def test_images_come_back(faces, whiten, suffix):
    run(f"fit faces -o model --whiten {whiten}")
    run(f"transform model faces -o white.{suffix}")
    run(f"inverse model white.{suffix} -o back.npy")
    assert_allclose(np.load("back.npy"), faces, atol=1e-3)


def test_flat_rows_of_any_table_reach_a_model_of_images(faces):
    flat = faces.reshape(30, -1)
    pq.write_table(pa.table({"pixels": flat.tolist()}), "flat.parquet")
    np.savetxt("flat.csv", flat, "%d", ",")
    run("fit faces -o model -k 3")
    for suffix in ("parquet", "csv"):
        run(f"transform model flat.{suffix} -o scores.npy")
        assert_allclose(np.load("scores.npy"), isotrope.load("model").transform(faces), atol=1e-3)


def test_a_carried_duration_keeps_its_unit_in_csv():
    waits = pa.array([1500, None, 20], pa.duration("ms"))
    pq.write_table(pa.table({"wait": waits, "x": [1.0, 2.0, 4.0]}), "waits.parquet")
    run("fit waits.parquet -o model")
    run("transform model waits.parquet -o scores.csv")
    assert read_csv("scores.csv")["wait"] == ["1500 ms", "", "20 ms"]


def test_no_rows_of_lists_give_no_rows(vectors):
    empty = pa.schema({"serial": pa.int64(), "text": pa.list_(pa.float32())}).empty_table()
    pq.write_table(empty, "empty.parquet")
    run("fit vectors.parquet -o model -k 2")
    run("transform model empty.parquet empty.parquet -o small.parquet")
    small = pq.read_table("small.parquet")
    assert (len(small), small.schema.types) == (0, [pa.int64(), pa.list_(pa.float32(), 2)])
    assert isotrope.load("model").transform(empty).shape == (0, 2)


def test_every_command_that_counts_rows_tells_of_those_left_out():
    for name in "ab":
        Path(f"{name}.csv").write_text("Sales\n\nn,x,y\np,1,9\nq,2,4\nr,6,5\nTotal,9,18\n")
    for command in ("moments -o moments", "fit -o model -k 1", "outliers model -o scores.csv"):
        told = facts(run(f"{command} a.csv b.csv"))
        assert told["Titles left out"] == '2 rows, the first at a.csv, line 1: "Sales"'
        assert told["Totals left out"] == '2 rows, the first at a.csv, line 7: "Total 9 18"'
    told = run("transform model b.csv -o scores.csv").stderr
    assert 'Totals left out  1 row at b.csv, line 7: "Total 9 18"' in told


def test_a_grey_model_reads_colour_files_as_grey(faces):
    run("fit faces -o model --gray")
    run("transform model faces -o scores.npy")
    run("inverse model scores.npy -o back.npy")
    assert_allclose(np.load("back.npy"), faces @ [0.299, 0.587, 0.114], atol=1e-3)


def test_a_header_of_numbers_is_never_taken_for_a_row(rng):
    X = rng.normal(400, 50, (20, 3)).round(1)
    write_csv("spectra.csv", ["400.5", "410.5", "420.5"], X.tolist())
    run("fit spectra.csv -o model --header --whiten zca")
    run("transform model spectra.csv -o white.csv")
    run("inverse model white.csv -o back.npy")
    assert_allclose(np.load("back.npy"), X)


def test_incomplete_rows_keep_their_place_and_are_counted(table):
    write_csv("new.csv", ["c", "b", "a"], [[1, 2, 3], ["NA", "NA", 3], [1, 2, 4]])
    run("fit table.csv -o model --missing drop")
    assert "1 incomplete row was" in run("transform model new.csv -o scores.csv").stderr
    run("inverse model scores.csv -o back.npy")
    assert_allclose(np.load("back.npy"), [[3, 2, 1], [np.nan] * 3, [4, 2, 1]])

    assert "fitted means" in run("transform model new.csv -o scores.csv --missing mean").stderr
    run("inverse model scores.csv -o back.npy")
    assert_allclose(np.load("back.npy")[1], [3, *table.mean(axis=0)[1:]])
    assert "2 cells are missing" in refusal("transform model new.csv -o scores.csv --missing error")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("transform model table.csv -o model", "is the input"),
        ("inverse model table.csv -o table.csv", "is the input"),
        ("transform model table.csv -o out.xlsx", ".parquet"),
        ("transform model table.csv -o out.npy --format png", "--format"),
        ("transform model vectors.parquet -o out.npy", "3 features"),
        ("transform table.csv model -o out.npy", "not an isotrope model"),
        ("inverse model table.csv -o out.npy", '"pc1"'),
    ],
)
def test_mistakes_are_named(table, vectors, line, cause):
    run("fit table.csv -o model")
    assert cause in refusal(line)


def test_a_pca_model_of_patches_cuts_images_into_a_grid(photos):
    run("fit photos -o model --patch 5")
    run("transform model photos/a.png -o scores.npy")
    run("inverse model scores.npy -o back.npy")
    grid = photos["a.png"].reshape(4, 5, 6, 5, 3).swapaxes(1, 2).reshape(-1, 5, 5, 3)
    assert_allclose(np.load("back.npy"), grid, atol=1e-2)


@pytest.fixture
def zca(photos):
    run("fit photos -o zca --patch 3 --stride 1 --gray --center-rows --whiten zca --eps 10%")
    return isotrope.load("zca")


def test_a_whole_image_holds_the_centres_of_its_whitened_patches(zca, photos):
    run("transform zca photos/a.png -o white.npy")
    run("transform zca photos/a.png -o white.tif")
    patches = np.asarray(isotrope.patches(photos["a.png"], 3, stride=1, gray=True))
    centres = zca.transform(patches)[:, 1, 1].reshape(18, 28)
    assert_allclose(np.load("white.npy")[1:-1, 1:-1], centres, atol=1e-4)
    with Image.open("white.tif") as tiff:
        assert_allclose(tiff, np.load("white.npy"))


@pytest.mark.parametrize(
    ("flag", "suffix"), [("", "npy"), ("--format png", "png"), ("--format tiff", "tif")]
)
def test_a_folder_of_images_keeps_its_paths(zca, flag, suffix):
    run(f"transform zca photos -o white {flag}")
    written = {path.as_posix() for path in Path("white").rglob("*")}
    assert written == {f"white/a.{suffix}", "white/inner", f"white/inner/a.{suffix}"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("transform zca photos -o white.npy", "Name a folder"),
        ("transform zca photos/a.png -o white.jpg", ".png"),
        ("transform zca photos/a.png -o white.png --format npy", "--format"),
        ("transform zca photos/a.png -o photos --format png", "is the input"),
        ("transform zca photos -o photos", "in the input folder"),
        ("transform zca photos -o white --transpose", "--transpose"),
        ("inverse zca photos/a.png -o back.npy", "cannot be mapped back"),
    ],
)
def test_mistakes_with_whole_images_are_named(zca, line, cause):
    assert cause in refusal(line)


def test_one_bad_image_leaves_nothing_written(zca, photos):
    line, whole = "transform zca photos -o white", Path("photos/a.png").read_bytes()
    Image.fromarray(photos["a.png"]).save("photos/A.bmp")
    assert "would both be written as" in refusal(line)
    Path("photos/A.bmp").unlink()

    Image.fromarray(np.zeros((9, 9), np.uint16)).save("photos/z.png")
    assert "z.png is 16-bit" in refusal(line)
    # The header is sound, so this shows only after the other images are done.
    Path("photos/z.png").write_bytes(whole[: len(whole) // 2])
    assert "z.png" in refusal(line)


def test_a_whitened_image_has_no_inverse(zca):
    run("transform zca photos/a.png -o white.npy")
    assert "cannot be mapped back" in refusal("inverse zca white.npy -o back.npy")
