"""Run the command line as a user would, in the current folder."""

import csv
import shlex
from pathlib import Path

from click.testing import CliRunner

from isotrope._cli import main


def run(line, **options):
    """Run a command that must succeed."""
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **options)
    assert result.exit_code == 0, result.stderr
    return result


def refusal(line):
    """Run a command that must fail and change no file, and return its message."""
    before = snapshot()
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code != 0
    assert result.stdout == ""
    assert snapshot() == before
    return result.stderr


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def facts(result):
    """The labelled lines of a summary."""
    lines = result.stdout.split("\n\n")[0].splitlines()
    return {label: value.strip() for label, value in (line.split("  ", 1) for line in lines)}


def write_csv(path, header, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))
