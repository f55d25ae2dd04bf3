"""Run PCA(k).fit_transform on many shapes, beside the fastest peer that is right within 1%."""

import argparse
import json
import math
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import machine
from benchmarks.map import show
from benchmarks.map.race import Entry, race, warm_up
from benchmarks.map.shapes import SHAPES
from benchmarks.map.solvers import CONTENDERS, INTELEX
from benchmarks.workload import made, product_rate

NOT_ONE_RUN = "NOT ONE RUN: the peers' times are from an earlier one."


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks map", description=__doc__)
    parser.add_argument(
        "shapes",
        nargs="*",
        help="names, or parts of them such as 3000x384, uint8, csr or float32-k2. The names: "
        + ", ".join(shape.name for shape in SHAPES),
    )
    parser.add_argument("--rounds", type=int, default=3, help="the best round counts")
    parser.add_argument("--data", type=Path, help="keep the data and the peers' times here")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--ours", action="store_true", help="reuse the peers' times in --data")
    peers.add_argument("--every-solver", action="store_true", help="try the hopeless ones too")
    parser.add_argument("--table", type=Path, help="write the Markdown table to this file")
    parser.add_argument("--picture", type=Path, help="write the picture to this PNG file")
    options = parser.parse_args(arguments)
    for words in options.shapes:
        if not any(shape.is_named_by(words) for shape in SHAPES):
            parser.error(f"no shape is named by {words}; --help lists them")
    if options.ours and not options.data:
        parser.error("--ours needs the --data folder of an earlier run")
    return options


def run(shape, root, options, rate):
    folder = made(root / shape.folder, shape.make)
    saved = folder / f"peers-{machine.blas_kernel()}-{machine.blas_threads()}.json"
    if options.ours and saved.exists():
        peers = {name: Entry(**entry) for name, entry in json.loads(saved.read_text()).items()}
        return race(shape, folder, options.rounds, rate, peers)
    outcome = race(shape, folder, options.rounds, rate)
    saved.write_text(json.dumps({name: asdict(entry) for name, entry in outcome.peers.items()}))
    return outcome


def main(arguments):
    options = parse(arguments)
    shapes = [
        shape
        for shape in SHAPES
        if not options.shapes or any(map(shape.is_named_by, options.shapes))
    ]
    caption = machine.describe() + (f"\n{NOT_ONE_RUN}" if options.ours else "")
    if INTELEX not in CONTENDERS:
        caption += f"\n{INTELEX} could not be imported, so it is not among the peers."
    print(caption, show.HEADER, sep="\n\n", flush=True)
    warm_up()
    rate = math.inf if options.every_solver else product_rate("cpu")
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        for shape in shapes:
            outcomes.append(run(shape, options.data or Path(scratch), options, rate))
            print(show.line(outcomes[-1]), flush=True)
    summary = show.summary(outcomes) + (f" {NOT_ONE_RUN}" if options.ours else "")
    print(f"\n{summary}")
    if options.table:
        lines = [caption, "", show.HEADER, *map(show.line, outcomes), "", summary, ""]
        options.table.write_text("\n".join(lines), encoding="utf-8")
    if options.picture:
        show.draw(outcomes, caption, options.picture)
