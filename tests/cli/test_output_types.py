import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import isotrope
from tests.cli.running import facts, refusal, run
from tests.support import gaussian


@pytest.fixture
def X(rng):
    rows = gaussian(rng, 2000, 96, dtype=np.float16)
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), 96)
    pq.write_table(pa.table({"v": vectors}), "v.parquet")
    return rows


def test_rotate_and_normalize(X):
    shown = facts(run("fit v.parquet -o old -k 8 --rotate random --seed 5 --normalize"))
    assert shown["Outputs"] == "rotated at random (seed 5), unit length"
    old = isotrope.fit(X, 8, rotate="random", seed=5, normalize=True)
    assert_allclose(isotrope.load("old").transform(X), old.transform(X), atol=1e-3)
    run("fit v.parquet -o new --rotate old --normalize")
    assert_allclose(isotrope.load("new").transform(X), old.transform(X), atol=1e-3)
    assert json.loads(run("info new --json").stdout)["rotate"] == "model"
    assert "or an existing file" in refusal("fit v.parquet -o new --rotate randm")
    assert "Normalised outputs" in refusal("inverse new v.parquet -o back.npy")
    run("report new v.parquet -o report.html")
    run("export new -o new.index --dtype int4 --metric dot")


@pytest.mark.parametrize("output", ["z.npy", "z.parquet", "z.csv"])
@pytest.mark.parametrize("dtype", ["float16", "int8", "int4", "bit"])
@pytest.mark.parametrize("source", ["table.csv", "table.npy"])
def test_codes_are_written_and_decoded(table, source, output, dtype):
    np.save("table.npy", table)
    run(f"fit {source} -o model")
    run(f"transform model {source} -o {output} --dtype {dtype}")
    model = isotrope.load("model")
    codes = model.transform(table, dtype=dtype)
    assert_allclose(np.asarray(isotrope.read(output)), codes, rtol=1e-3)
    if dtype == "bit":
        assert "only the signs" in refusal(f"inverse model {output} -o back.npy")
    else:
        run(f"inverse model {output} -o back.npy")
        assert_allclose(np.load("back.npy"), model.inverse_transform(codes), atol=1e-3)


@pytest.mark.parametrize(("dtype", "size"), [("float16", 128), ("int8", 64), ("int4", 32)])
def test_parquet_takes_little_more_than_the_codes(X, dtype, size):
    run("fit v.parquet -o model -k 64 --rotate random")
    run(f"transform model v.parquet -o z.parquet --dtype {dtype}")
    assert Path("z.parquet").stat().st_size < len(X) * (size + 6)


def test_float16_that_grows_in_float32_is_told_so_with_a_remedy_that_works(X):
    run("fit v.parquet -o m -k 64")
    told = run("transform m v.parquet -o wide.npy").stderr
    assert "192 bytes in float16, and now takes 256 in float32.\nAdd --dtype float16" in told
    assert "float32" not in run("transform m v.parquet -o half.npy --dtype float16").stderr
    assert (np.load("wide.npy")[0].nbytes, np.load("half.npy")[0].nbytes) == (256, 128)
