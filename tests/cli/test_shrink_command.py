import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import isotrope
from tests.cli.running import facts, refusal, run
from tests.servers import SIGNATURE, web_server
from tests.support import gaussian, overlap, searched, unit

SHRINK = "shrink v.parquet -o small.parquet --model m"


@pytest.fixture
def vectors(rng):
    X = unit(gaussian(rng, 1300, 64, condition=30, dtype=np.float32) + np.float32(0.05))
    ids = [f"doc-{row}" for row in range(1000)]
    pq.write_table(pa.table({"id": ids, "embedding": list(X[300:])}), "v.parquet")
    np.save("queries.npy", X[:300])
    return X[300:], X[:300]


def commands(shown):
    start = "  isotrope "
    return [line.removeprefix(start) for line in shown.splitlines() if line.startswith(start)]


def recall_of_output(corpus, queries, dtype):
    codes = np.stack(pq.read_table("small.parquet")["embedding"].to_numpy())
    asked = isotrope.load("m").transform(queries, dtype=dtype)
    return overlap(searched(codes, asked, dtype), searched(corpus, queries, "float32")), codes


@pytest.mark.parametrize(("budget", "dtype"), [(4, "bit"), (48, "int8"), (200, "float16")])
def test_the_printed_recall_is_what_searching_the_output_gives(vectors, budget, dtype):
    shown = json.loads(run(f"{SHRINK} --bytes {budget} --json").stdout)
    found, codes = recall_of_output(*vectors, shown["dtype"])
    assert shown["dtype"] == dtype
    assert codes[0].nbytes == shown["bytes"] <= budget
    assert shown["recall"] == pytest.approx(found, abs=0.04)
    assert pq.read_table("small.parquet")["id"].equals(pq.read_table("v.parquet")["id"])
    assert isotrope.load("m").n_samples == 1000


def test_the_fewest_bytes_reach_the_recall_of_given_queries(vectors):
    shown = json.loads(run(f"{SHRINK} --recall 80% --queries queries.npy --json").stdout)
    assert shown["recall"] == pytest.approx(recall_of_output(*vectors, "int8")[0], abs=0.002)
    assert shown["recall"] >= 0.8
    fewer = run(f"{SHRINK} --bytes {shown['bytes'] * 7 // 8} --queries queries.npy --json")
    assert json.loads(fewer.stdout)["recall"] < 0.8


def test_trial_models_of_a_sample_predict_the_model_of_all_rows(rng):
    X = unit(gaussian(rng, 26_200, 16, dtype=np.float32))
    np.save("many.npy", X[200:])
    np.save("q.npy", X[:200])
    line = "shrink many.npy -o small.parquet --model m --bytes 8 --queries q.npy --json"
    shown, model = json.loads(run(line).stdout), isotrope.load("m")
    codes, asked = (model.transform(rows, dtype=shown["dtype"]) for rows in (X[200:], X[:200]))
    found = overlap(searched(codes, asked, shown["dtype"]), searched(X[200:], X[:200], "float32"))
    assert (shown["n_corpus"], model.n_samples) == (26_000, 26_000)
    assert shown["recall"] == pytest.approx(found, abs=0.02)


def test_both_printed_ways_to_encode_a_query_work(vectors):
    *_, python, shell = run(f"{SHRINK} --bytes 8 --dtype bit").stdout.splitlines()
    run(shell.removeprefix("  isotrope "))
    encoded = eval(python.strip(), {"isotrope": isotrope, "query": vectors[1][0]})
    np.testing.assert_array_equal(np.load("encoded.npy")[0], encoded)
    assert encoded.shape == (8,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "either --bytes"),
        ("--bytes 8 --recall 0.9", "either --bytes"),
        ("--bytes 1 --dtype float16", "No vector of float16 fits"),
        ("--bytes 8 --dtype int2", "one or more of"),
        ("--recall 0.99 --dtype bit", "No setting reaches"),
        ("--bytes 8 --model small.parquet", "its own name"),
        ("--bytes 8 --model v.parquet", "v.parquet"),
        ("--bytes 8 --model absent/m", "no folder"),
        ("--bytes 8 --queries queries.npy -o queries.npy", "queries.npy"),
        ("--bytes 8 --queries absent.npy", "absent.npy"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(vectors, options, message):
    Path("m").write_bytes((Path(__file__).parents[1] / "data/model-v1.safetensors").read_bytes())
    assert message in refusal(f"{SHRINK} {options}")


def test_a_model_that_cannot_be_written_leaves_the_old_rows_with_the_old_model(vectors):
    resource = pytest.importorskip("resource")
    line = "shrink v.parquet -o small.npy --model m --dtype bit --bytes"
    run(f"{line} 4")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))  # The rows take 8,128 bytes.
    try:
        message = refusal(f"{line} 8")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Could not write m:" in message


def test_rows_that_cannot_be_encoded_leave_both_old_files(vectors):
    run(f"{SHRINK} --bytes 4")
    vectors[0][-1, 0] = np.nan
    np.save("holed.npy", vectors[0])
    line = "shrink holed.npy -o small.parquet --model m --bytes 8 --missing drop"
    assert "Row 999 has a missing cell" in refusal(line)


@pytest.mark.parametrize("metric", ["dot", "euclidean"])
def test_the_printed_export_gives_the_printed_recall(vectors, rng, metric):
    faiss = pytest.importorskip("faiss")
    corpus, queries = vectors[0] * rng.lognormal(0, 0.5, (1000, 1)).astype(np.float32), vectors[1]
    np.save("long.npy", corpus)
    options = f"--bytes 16 --dtype int4 --metric {metric} --queries queries.npy"
    shown = run(f"shrink long.npy -o small.npy --model m {options}").stdout
    printed = float(shown.split("Recall@10")[1].split()[0])
    (line,) = [line for line in commands(shown) if line.startswith("export")]
    exact = faiss.IndexFlatIP(64) if metric == "dot" else faiss.IndexFlatL2(64)
    exact.add(corpus)
    for export in (line, line.partition(" --metric")[0]):
        run(export)
        index = faiss.read_index("empty.index")
        index.add(corpus)
        found = overlap(index.search(queries, 10)[1], exact.search(queries, 10)[1])
        assert found == pytest.approx(printed, abs=0.005)


def test_the_summary_names_the_column_that_was_shrunk(vectors):
    assert facts(run(f"{SHRINK} --bytes 4 --queries 50 --dtype bit"))["Columns used"] == "embedding"


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int4", "bit", "pq"])
def test_an_index_holds_our_codes_and_gives_the_printed_recalls(vectors, dtype):
    faiss, (corpus, queries) = pytest.importorskip("faiss"), vectors
    line = f"shrink v.parquet -o i.faiss --model m --bytes 8 --dtype {dtype} --queries queries.npy"
    shown, index = run(line), faiss.read_index("i.faiss")
    true, found = searched(corpus, queries, "float32"), index.search(queries, 40)[1]
    printed = [float(facts(shown)[name][:5]) for name in ("Recall@10", "Rescored")]
    assert printed == pytest.approx([overlap(found[:, :10], true), overlap(true, found)], abs=0.003)
    np.save("rows.npy", corpus)
    run(*commands(shown.stdout))
    stored = faiss.vector_to_array(faiss.downcast_index(index.index).codes)
    assert (stored ^ 128 if dtype == "int8" else stored).tobytes() == np.load("codes.npy").tobytes()
    names = {
        "faiss": faiss,
        "isotrope": isotrope,
        "queries": queries,
        "codes": np.load("codes.npy"),
    }
    numbers, decoded = (eval(code, names) for code in re.findall(r"  (\w+\..*)", shown.stdout)[-2:])
    scores = isotrope.load("m").transform(queries) @ decoded.T
    assert overlap(numbers[1], np.argsort(-scores)[:, :10]) > 0.99
    index.reset()
    index.add(corpus)
    assert overlap(index.search(queries, 10)[1], true) == pytest.approx(printed[0], abs=0.04)


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_pq_is_chosen_for_an_index_and_beats_faiss_s_own(rng, metric):
    faiss = pytest.importorskip("faiss")
    X = ((gaussian(rng, 3300, 48) + 0.1) * rng.lognormal(0, 0.2, (3300, 1))).astype(np.float32)
    np.save("rows.npy", X[300:])
    shown = run(f"shrink rows.npy -o i.faiss --model m --bytes 12 --metric {metric} --json")
    assert json.loads(shown.stdout)["dtype"] == "pq"
    rows, kind = unit(X[300:]) if metric == "cosine" else X[300:], int(metric == "euclidean")
    peer = faiss.IndexPQ(48, 12, 8, kind)
    peer.pq.cp.niter = 8
    peer.train(rows)
    peer.add(rows)
    true = faiss.knn(X[:300], rows, 10, kind)[1]
    ours, theirs = (index.search(X[:300], 10)[1] for index in (faiss.read_index("i.faiss"), peer))
    assert overlap(ours, true) > overlap(theirs, true)
    run("transform m rows.npy -o codes.parquet --dtype pq")
    run("inverse m codes.parquet -o back.npy")
    assert np.vecdot(unit(np.load("back.npy")), unit(X[300:])).mean() > 0.95


def test_a_much_better_type_is_named_with_a_command_that_gets_it(vectors):
    pytest.importorskip("faiss")
    shown = run(f"{SHRINK} --bytes 16 --queries queries.npy --columns embedding")
    promised = dict(re.findall(r"(\w+) would raise the recall to about ([\d.]+)", shown.stdout))
    assert list(promised) == ["int4", "pq"]
    assert "Real questions" not in shown.stdout
    for line, expected in zip(commands(shown.stdout), promised.values(), strict=False):
        better = float(facts(run(line))["Recall@10"][:5])
        assert better == pytest.approx(float(expected), abs=0.02)
    assert "Real questions" in run(f"{SHRINK} --bytes 16 --dtype int8").stdout


def test_a_printed_command_hides_the_credentials_of_the_queries(vectors, tmp_path):
    pytest.importorskip("aiohttp")
    with web_server(tmp_path) as url:
        shown = run(f"{SHRINK} --bytes 16 --queries {url}/queries.npy?{SIGNATURE}").stdout
    assert "/queries.npy" in commands(shown)[0]
    assert SIGNATURE not in shown


def test_the_printed_export_of_bits_gives_the_recall_of_float_queries(vectors):
    faiss, (corpus, queries) = pytest.importorskip("faiss"), vectors
    shown = run(f"{SHRINK} --bytes 8 --dtype bit --queries queries.npy")
    run(commands(shown.stdout)[0])
    index = faiss.read_index("empty.index")
    index.add(corpus)
    found = overlap(index.search(queries, 10)[1], searched(corpus, queries, "float32"))
    assert found == pytest.approx(float(facts(shown)["Float queries"][:5]), abs=0.003)
    assert found > float(facts(shown)["Recall@10"][:5]) + 0.05


def test_the_printed_way_to_decode_normalised_int4_gives_the_printed_recall(vectors, rng):
    corpus, queries = vectors
    np.save("long.npy", corpus * rng.lognormal(size=(1000, 1)).astype(np.float32))
    shown = run(
        "shrink long.npy -o small.npy --model m --bytes 16 --dtype int4 --queries queries.npy"
    )
    assert "unit length" in facts(shown)["Vectors"]
    names = {"isotrope": isotrope, "codes": np.load("small.npy"), "query": queries}
    rows, asked = (eval(code, names) for code in re.findall(r"isotrope\.load.*", shown.stdout))
    found = overlap(searched(rows, asked, "float32"), searched(corpus, queries, "float32"))
    assert found == pytest.approx(float(facts(shown)["Recall@10"][:5]), abs=0.002)


def test_an_unknown_suffix_is_answered_with_those_that_shrink_writes(rng):
    np.save("v.npy", rng.standard_normal((60, 8)))
    assert ".faiss for an index" in refusal("shrink v.npy --bytes 4 -o out.bin --model m")
