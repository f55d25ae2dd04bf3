"""What only a real process shows: imports, signals, pipes and terminals."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.running import refusal, run

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")

ISOTROPE = [sys.executable, "-m", "isotrope"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
COMMANDS = "demo fit transform inverse impute info adequacy report outliers recall moments export"


@pytest.fixture
def many_rows(rng):
    """A model, and data whose CSV is far more than a pipe holds."""
    np.save("x.npy", rng.random((50_000, 4)))
    run("fit x.npy -o model")


def test_help_covers_every_command_without_loading_numpy():
    script = f"""
import sys
from isotrope._cli import main
for command in ["", *{COMMANDS.split()}]:
    main([*command.split(), "-h"], "isotrope", standalone_mode=False)
assert "numpy" not in sys.modules
"""
    shown = subprocess.check_output([sys.executable, "-c", script]).decode()
    for command in COMMANDS.split():
        assert f"\n  {command} " in shown
        assert f"Usage: isotrope {command} " in shown


def test_a_table_on_standard_input_is_summarised_on_a_latin_1_terminal():
    done = subprocess.run(
        [*ISOTROPE, "fit", "-", "-o", "model"],
        input="é,高\n1,2\n3,5\n4,4\n".encode(),
        env={**os.environ, "PYTHONIOENCODING": "latin-1"},
        check=True,
        **PIPES,
    )
    assert b"\xe9, \\u9ad8" in done.stdout
    assert done.stderr.strip() == b"Wrote model"


def test_a_pipe_gets_utf_8_whatever_the_code_page():
    Path("t.csv").write_text("λ,高\n1,2\n3,5\n4,4\n", "utf-8")
    # Windows gives a pipe its legacy code page. Elsewhere, these settings do the same.
    legacy = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""}
    shown = subprocess.check_output([*ISOTROPE, "fit", "t.csv"], env=os.environ | legacy)
    assert "λ, 高" in shown.decode()


def test_a_pattern_of_columns_is_not_matched_against_files():
    Path("nm_spectra.csv").write_text("nm_1,nm_2,other\n1,2,7\n3,5,1\n4,4,2\n")
    # click expands arguments only where os.name is "nt", so it alone is told that.
    script = """
import os, types, click.core
from isotrope._cli import main
click.core.os = types.SimpleNamespace(**vars(os) | {"name": "nt"})
main()
"""
    words = ["fit", "nm_spectra.csv", "--columns", "nm_*"]
    assert b" nm_1, nm_2" in subprocess.check_output([sys.executable, "-c", script, *words])


@posix_only
def test_a_closed_pipe_ends_with_one_line(many_rows):
    with subprocess.Popen([*ISOTROPE, "transform", "model", "x.npy", "-o", "-"], **PIPES) as job:
        assert job.stdout.readline() == b"pc1,pc2,pc3,pc4\n"
        job.stdout.close()
        assert job.stderr.read() == b"Stopped: the pipe for the output was closed.\n"
    assert job.returncode == 141


@posix_only
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_writing_leaves_the_old_file_whole(many_rows, stop):
    Path("out.csv").write_text("old")
    # The process signals itself at its last step, with all of the new file written.
    script = f"""
import os, signal
from isotrope._cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = lambda file: signal.raise_signal({stop.value})
main(["transform", "model", "x.npy", "-o", "out.csv"])
"""
    done = subprocess.run([sys.executable, "-c", script], **PIPES)
    assert (done.returncode, done.stderr) == (128 + stop, b"Interrupted.\n")
    assert Path("out.csv").read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"x.npy", "model", "out.csv"}


@posix_only
def test_a_terminal_shows_progress_and_ctrl_c_stops_the_work(many_rows):
    import pty
    import termios

    def heed():  # Tests that run in the background would pass on an ignored Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    line = [*ISOTROPE, "transform", "model", "x.npy", "-o", "-", "--memory", "10kB"]
    with (
        os.fdopen(screen, "rb", 0) as seen,
        subprocess.Popen(line, stdout=subprocess.PIPE, stderr=terminal, preexec_fn=heed) as job,
    ):
        os.close(terminal)
        job.stdout.readline()
        # Unread output holds the job back until it counts as long.
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(0.6)
        job.stdout.read(500_000)
        assert select.select([seen], [], [], 30)[0]
        assert b"Transforming" in seen.read(4096)
        job.send_signal(signal.SIGINT)
        job.stdout.read()
    assert job.returncode == 130


def test_a_line_without_a_command_is_refused():
    assert "Missing command" in refusal("--")


@pytest.mark.parametrize("command", ["inverse", "impute", "outliers"])
def test_the_name_of_a_table_to_write_is_checked_before_the_data_are_read(rng, command):
    np.save("x.npy", rng.random((20, 4)))
    run("fit x.npy -o m")
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-8])
    assert "how to write out.xyz" in refusal(f"{command} m cut.npy -o out.xyz")
