"""The manual's path from sentences to answers, run against real stores."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "embeddings.md").read_text("utf-8")


def run_examples(tag, namespace):
    blocks = re.findall(rf"^```(python|sh) {tag}\n(.*?)^```$", PAGE, re.M | re.S)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, namespace)
        else:
            subprocess.run(["bash", "-e", "-c", code], check=True)
    return namespace


@pytest.fixture(scope="module")
def shrunk(tmp_path_factory):
    pytest.importorskip("sentence_transformers")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"all-MiniLM-L6-v2 cannot be downloaded: {error}")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("stores"))
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield run_examples("store", {})


@pytest.fixture
def pgvector(monkeypatch):
    """A server of our own, on a socket in a temporary folder."""
    psycopg = pytest.importorskip("psycopg")
    if not shutil.which("initdb") or not shutil.which("postgres"):
        pytest.skip("needs PostgreSQL's initdb and postgres on the PATH, and pgvector")
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    # PostgreSQL refuses to run as root, and a socket needs a short path.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        settings = {"user": user, "cwd": folder, "text": True, "stderr": subprocess.PIPE}
        initdb = ["initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8"]
        made = subprocess.run([*initdb, "--no-locale", "--no-sync"], **settings)
        assert made.returncode == 0, made.stderr
        serve = ["postgres", "-D", "data", "-k", folder, "-h", "", "-F"]
        with subprocess.Popen(serve, **settings) as server:
            try:
                assert any("ready to accept connections" in line for line in server.stderr)
                monkeypatch.setenv("PGHOST", folder)
                monkeypatch.setenv("PGUSER", "postgres")
                with psycopg.connect() as db:
                    listed = db.execute("SELECT name FROM pg_available_extensions").fetchall()
                if ("vector",) not in listed:
                    pytest.skip("this PostgreSQL lacks pgvector")
                yield
            finally:
                server.terminate()


def assert_right_answers(namespace, dtypes):
    sentences, answers = namespace["sentences"], namespace["answers"]
    full = np.stack(namespace["table"]["embedding"].to_numpy()) @ namespace["question"]
    assert list(answers) == dtypes
    for dtype, found in answers.items():
        codes, query = namespace["shrunk"](dtype)
        assert codes[0].nbytes <= 64
        if dtype == "bit":
            scores = -np.bitwise_count(codes ^ query).sum(axis=1, dtype=float)
        else:
            scores = codes.astype(float) @ query
        rows = [sentences.index(sentence) for sentence in found]
        np.testing.assert_allclose(scores[rows], np.sort(scores)[::-1][:5], rtol=1e-5)
        assert len(set(rows) & set(np.argsort(-full)[:10])) >= 3
        assert "exception" in found[0].lower()


@pytest.mark.usefixtures("pgvector")
def test_pgvector_answers_a_question_from_halfvec_and_bit(shrunk):
    assert_right_answers(run_examples("pgvector", shrunk), ["float16", "bit"])
