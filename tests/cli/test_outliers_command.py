from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import isotrope
from tests.cli.running import facts, read_csv, refusal, run, write_csv
from tests.support import gaussian

RESULTS = ["t2", "q", "t2_flag", "q_flag", "top_columns"]


@pytest.mark.parametrize("training", [False, True])
def test_every_row_is_written_with_its_ids_and_scores(table, training):
    run("fit table.csv -o m -k 2")
    result = run(f"outliers m table.csv -o out.csv --alpha 0.2 {'--training' * training}")
    written = read_csv("out.csv")
    expected = isotrope.outliers(isotrope.load("m"), table, 0.2, training=training)
    assert list(written) == ["row", "id", "name", *RESULTS]
    assert (written["row"][7], written["id"][7]) == ("8", "007")
    np.testing.assert_allclose(np.array(written["q"], float), expected.q)
    assert [cell == "true" for cell in written["t2_flag"]] == expected.t2_flags.tolist()
    tops = {row: tuple(cell.split("; ")) for row, cell in enumerate(written["top_columns"]) if cell}
    assert tops == expected.top_columns
    assert facts(result)[f"Q over {expected.q_limit:.4g}"].startswith(f"{expected.q_flags.sum()} (")


def test_the_worst_row_comes_first_and_its_text_stays_text(rng):
    X = rng.standard_normal((200, 3))
    write_csv("old.csv", ["=a()", "b", "c"], X.tolist())
    write_csv("new.csv", ["q", "=a()", "b", "c"], [["x", 0, 9, 0], ["=1+1\x1b[2J", 50, 0, 0]])
    run("fit old.csv -o m")
    shown = run("outliers m new.csv -o out.csv").stdout
    assert shown.splitlines()[-2].startswith("2    =1+1\\x1b[2J")
    assert " -0 " not in shown
    _, ids, _, q, *_, tops = read_csv("out.csv").values()
    assert (ids[1][:5], tops[1], float(q[1])) == ("'=1+1", "'=a()", 0)


def test_only_an_id_is_printed_beside_the_worst_rows(rng):
    rows = [[f"p{i}@example.org", f"note {i}", x, f"S{i}"] for i, x in enumerate(rng.random(300))]
    rows[5][2], rows[299][2:] = 50, [60, "late@example.org"]
    write_csv("people.csv", ["contact", "notes", "x", "sample_id"], rows)
    run("fit people.csv -o m")
    shown = run("outliers m people.csv -o out.csv").stdout
    assert "S5" in shown
    assert "@" not in shown
    assert "note" not in shown


def test_vectors_in_parquet_keep_their_ids_and_get_plain_columns(rng):
    X = gaussian(rng, 100, 6, dtype=np.float32)
    ids = 2**60 + np.arange(100)
    pq.write_table(pa.table({"id": ids, "embedding": list(X)}), "in.parquet")
    run("fit in.parquet -o m -k 2")
    run("outliers m in.parquet -o out.parquet")
    run("outliers m in.parquet -o out.npy")
    written = pq.read_table("out.parquet")
    assert written.column_names == ["row", "id", *RESULTS]
    assert written["id"].to_pylist() == ids.tolist()
    assert written.schema.field("q_flag").type == pa.bool_()
    np.testing.assert_array_equal(np.load("out.npy").T, [written["t2"], written["q"]])


def test_incomplete_rows_keep_their_place(table):
    run("fit table.csv -o m -k 2")
    write_csv("new.csv", ["a", "b", "c"], [[5, "", 5], [5, 5, 5]])
    assert "--missing drop" in refusal("outliers m new.csv -o out.csv")
    result = run("outliers m new.csv -o - --missing drop")
    assert result.stdout.splitlines()[:2] == [",".join(["row", *RESULTS]), "1,,,,,"]
    assert "1 incomplete row not scored" in result.stderr


def test_without_an_output_only_the_summary_is_printed(table):
    run("fit table.csv -o m -k 2")
    before, result = set(Path().iterdir()), run("outliers m table.csv")
    assert set(Path().iterdir()) == before
    assert result.stdout == run("outliers m table.csv -o out.csv").stdout


def test_mistakes_leave_the_files_alone(table):
    run("fit table.csv -o m -k 2")
    Path("out.csv").write_text("old")
    assert "alpha is 5" in refusal("outliers m table.csv -o out.csv --alpha 5")
    assert "table.csv" in refusal("outliers m table.csv -o table.csv")
