"""What a plain install must manage without, and what must not slow it down."""

import subprocess
import sys

OPTIONAL = [
    "torch",
    "dask",
    "distributed",
    "faiss",
    "onnx",
    "h5py",
    "imagecodecs",
    "fastexcel",
    "pandas",
    "polars",
    "xarray",
    "anndata",
]


def run(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_fit_of_an_array_loads_nothing_heavier_than_numpy(tmp_path):
    code = """
import sys, numpy, isotrope
X = numpy.random.default_rng(0).random((50, 3))
model = isotrope.fit(X, whiten="zca")
model.transform(X), model._repr_html_()
print(*sys.modules)
"""
    heavy = {*OPTIONAL, "scipy", "sklearn", "pyarrow", "matplotlib", "PIL"}
    assert heavy & set(run(code, tmp_path).split()) == set()


def test_files_go_to_files_without_any_extra(tmp_path):
    (tmp_path / "table.csv").write_text("name,x,y\na,1,2\nb,3,1\nc,0,7\n")
    code = f"""
import sys

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name in {OPTIONAL}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
import isotrope
isotrope.fit("table.csv").save("model")
from isotrope._cli import main
main("transform model table.csv -o out.parquet".split(), standalone_mode=False)
print(isotrope.read("out.parquet").shape)
try:
    isotrope.export(isotrope.load("model"), "model.onnx")
except isotrope.IsotropeError as error:
    print(error)
"""
    printed = run(code, tmp_path)
    assert "(3, 2)" in printed
    assert 'pip install ".[onnx]"' in printed


def test_a_column_of_vectors_goes_from_file_to_file_without_pandas(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"id": [1, 2, 3], "vector": [[1.0, 2.0], [3.0, 1.0], [0.0, 7.0]]})
    pq.write_table(table, tmp_path / "in.parquet")
    code = """
import sys
from isotrope._cli import main
main("fit in.parquet -o model".split(), standalone_mode=False)
main("transform model in.parquet -o out.parquet".split(), standalone_mode=False)
print("pandas" in sys.modules)
"""
    assert run(code, tmp_path).split()[-1] == "False"
