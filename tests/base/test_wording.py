import subprocess
import sys

import numpy as np
import pytest

import isotrope
from isotrope._base.wording import shell_word

WORDS = ["plain", "two words", "a,b", "nm_*", "<0.01", "a&b|c", "it's", 'say "x" & go', "", "λ"]
WORDS += ["50%", "%PATH%", "$HOME", "a b\\", 'a\\"b', "(x)^2", "data[1].csv"]


def test_the_shell_of_this_system_gives_back_each_quoted_word():
    program = [sys.executable, "-c", "import sys; print(ascii(sys.argv[1:]))"]
    line = " ".join(map(shell_word, [*program, *WORDS]))
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert done.stdout.strip() == ascii(WORDS)


@pytest.mark.parametrize(
    ("word", "expected"),
    [("C:\\data\\x.csv", "C:\\data\\x.csv"), ("my data.csv", '"my data.csv"'), ("<*", '"<*"')],
)
def test_windows_gets_double_quotes(monkeypatch, word, expected):
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_word(word) == expected


def test_names_cannot_send_commands_to_a_terminal(rng):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(rng.normal(size=(9, 2)), columns=["a", "\x1b[2Jb"])
    model = isotrope.fit(frame)
    shown = [model, model.summary(), isotrope.Moments.of(frame), isotrope.adequacy(frame)]
    frame.iloc[3, 1] = np.nan
    with pytest.raises(isotrope.IsotropeError, match="2Jb") as refusal:
        isotrope.fit(frame)
    assert "\x1b" not in "".join([*map(repr, shown), str(refusal.value)])
