import csv
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import isotrope
from tests.cli.running import refusal, run
from tests.support import gaussian


@pytest.fixture
def vectors(rng):
    X = gaussian(rng, 300, 16, condition=1e4) + 0.2
    np.save("v.npy", X)
    return X


def test_json_holds_what_the_library_measures(vectors):
    shown = json.loads(run("recall v.npy --dims 4,12 --metric euclidean --seed 3 --json").stdout)
    expected = isotrope.recall(vectors, [4, 12], metric="euclidean", seed=3)
    assert shown["settings"] == [vars(setting) for setting in expected.settings]
    assert (shown["n_queries"], shown["n_corpus"], shown["command"]) == (60, 240, None)


def test_the_printed_command_fits_the_chosen_setting(vectors):
    choice = isotrope.recall(vectors).smallest(0.9)
    run(run("recall v.npy --target 90%").stdout.splitlines()[-1].removeprefix("isotrope "))
    model = isotrope.load("model.safetensors")
    assert model.options == isotrope.fit(vectors, **choice.options).options


@pytest.mark.skipif(os.name != "posix", reason="needs bash")
def test_a_shell_reads_the_printed_command_as_it_was_given(vectors):
    name, names = "it's $HOME *.txt", ["mass, kg", "`b`", "c"]
    with Path(name).open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([names, *vectors[:, :3].tolist()])
    columns = '"mass, kg",`b`,c'
    line = f"recall \"{name}\" --columns '{columns}' --delimiter '\t' --header --dims 3 --target 1"
    command = run(line).stdout.splitlines()[-1]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {command}"], text=True)
    assert words.splitlines() == [
        *("isotrope", "fit", name, "-o", "model.safetensors", "-k", "3", "--no-center"),
        *("--columns", columns, "--delimiter", "\t", "--header"),
    ]


def test_a_target_out_of_reach_gets_no_command(vectors):
    shown = run("recall v.npy --dims 2 --target 0.99").stdout
    assert "No setting reaches 0.99" in shown
    assert "isotrope fit" not in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [("--dims 4;8", "64,128,256"), ("--dims 64", "from 1 to 16"), ("--target 95", "0.95 or 95%")],
)
def test_bad_options_say_what_to_give(vectors, options, message):
    assert message in refusal(f"recall v.npy {options}")


def test_bytes_give_a_table_a_plot_and_a_command(vectors):
    np.save("q.npy", vectors[:30] + 0.1)
    shown = run(
        "recall v.npy --bytes 2,8 --dtypes int8,bit --queries q.npy --target .5 --plot r.svg"
    )
    result = isotrope.recall(vectors, bytes=[2, 8], dtypes=["int8", "bit"], queries="q.npy")
    assert shown.stdout.startswith(str(result))
    assert "<svg" in Path("r.svg").read_text()
    run(shown.stdout.splitlines()[-1].removeprefix("isotrope "))
    expected = isotrope.fit(vectors, **result.smallest(0.5).options)
    assert isotrope.load("model.safetensors").options == expected.options
    drawn = isotrope.figures.recall(result).axes[0].containers
    points = {point for line, _, _ in drawn for point in zip(*line.get_data(), strict=True)}
    assert points == {(each.bytes, each.recall) for each in result.encodings}
