import json
from pathlib import Path

import pytest

from tests.cli.running import refusal, run


@pytest.mark.usefixtures("table")
def test_a_table_is_coloured_by_a_carried_column():
    run("fit table.csv -o m.safetensors")
    assert 'no column "genus"' in refusal("report m.safetensors table.csv --color genus")
    assert "would be lost" in refusal("report m.safetensors table.csv -o table.csv")
    assert 'by the column "id"' in run("report m.safetensors table.csv").stderr
    assert "by their numbers" in run("report m.safetensors table.csv --label none").stderr
    assert '"007"' not in Path("report.html").read_text("utf-8")
    assert "like 2,3" in refusal("report m.safetensors table.csv --components 2+3")
    advice = refusal("report m.safetensors table.csv --components 2")
    assert "--components 1,2" in advice.replace('"', "")  # cmd.exe needs quotes around a comma.
    assert "counted from 1" in refusal("report m.safetensors table.csv --components 0,1")
    run("report m.safetensors table.csv --color id --label name --components 2,1")
    page = Path("report.html").read_text("utf-8")
    plots = json.loads(page.partition('id="data">')[2].partition("</script>")[0])
    assert ("name 7", "007") in {(row["name"], row["cell"]) for row in plots["rows"]}
    assert [plots["axes"][axis]["name"] for axis in plots["pair"]] == ["PC2", "PC1"]
    assert "<h1>Principal component analysis: table.csv</h1>" in page


@pytest.mark.usefixtures("photos")
def test_photographs_are_cut_into_the_models_patches():
    run("fit photos -o m.safetensors --patch 4 --count 200 --whiten zca")
    run("report m.safetensors photos -o page.html")
    page = Path("page.html").read_text("utf-8")
    assert f"of {5 * 7 + 6 * 4} rows" in page
    assert ">ZCA whitening</text>" in page
