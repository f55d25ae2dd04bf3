import numpy as np
from numpy.testing import assert_allclose

from tests.cli.running import read_csv, refusal, run, write_csv
from tests.support import gaussian, reference_pca


def test_commands_stream_files_through_a_device(rng, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = gaussian(rng, 300, 3)
    write_csv("rows.csv", ["id", "a", "b", "c"], [[i, *x] for i, x in enumerate(X.tolist())])
    run(f"moments rows.csv -o rows.moments --device {device}")
    expected = reference_pca(X)
    for data in ("rows.csv", "rows.moments"):
        run(f"fit {data} -o model.safetensors --device {device}")
        run(f"transform model.safetensors rows.csv -o out.csv --device {device} --memory 10kB")
        columns = read_csv("out.csv")
        assert columns["id"] == list(map(str, range(300)))
        scores = expected.standardised @ expected.components[0]
        assert_allclose(np.array(columns["pc1"], float), scores, atol=1e-9)
    assert "not available" in refusal("transform model.safetensors rows.csv -o - --device cuda:99")
