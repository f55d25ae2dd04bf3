import subprocess
import sys

import numpy as np
from PIL import Image

_RUN = """
import sys
from isotrope._cli import main

main(["demo"], standalone_mode=False)
assert "matplotlib.pyplot" not in sys.modules
"""


def test_the_demo_writes_its_pictures_and_a_page_and_lists_them(tmp_path):
    command = [sys.executable, "-X", "utf8", "-W", "error", "-c", _RUN]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert run.returncode == 0, run.stderr
    listed = [tmp_path / line.split()[0] for line in run.stdout.splitlines()]
    assert listed == sorted((tmp_path / "isotrope-demo").iterdir())
    *pictures, page = listed
    assert len(pictures) == 9
    for path in pictures:
        with Image.open(path) as picture:
            assert np.asarray(picture.convert("L")).std() > 10
    assert "the rank is 143 of 144" in page.read_text("utf-8")
