"""Run workloads beside their peers, in turn, and print a Markdown table."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import runner

SLOW_SECONDS = 20
HEADER = """\
| Workload | Library | Time | Over ours | Target | Peak memory | Error | Over the floor |
|---|---|--:|--:|---|--:|--:|--:|"""


def in_fresh_process(function, *arguments):
    # A fork server is small, so a child's peak memory is its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def run(workload, root, rounds, only_ours):
    folder = root / (workload.folder or workload.name)
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        in_fresh_process(runner.make, workload.name, folder)
        (folder / "complete").touch()
    best, rate = {}, 0
    for _ in range(rounds):
        rate = max(rate, in_fresh_process(runner.product_rate, workload.device))
        for name in list(workload.contenders)[: 1 if only_ours else None]:
            if name not in best or best[name].seconds < SLOW_SECONDS:
                new = in_fresh_process(runner.measure, workload.name, name, folder)
                best[name] = min(best.get(name, new), new, key=lambda each: each.seconds)
    return best, rate


def lines(workload, best, rate):
    ours, *peers = best
    against = [name for name in peers if name in (workload.against or peers)]
    for name, found in best.items():
        speed, target = f"{found.seconds / best[ours].seconds:.2f}×" if name != ours else "", ""
        if name == ours and against and workload.target:
            ratio = min(best[peer].seconds for peer in against) / found.seconds
            target = f"{workload.target}×, {'met' if ratio >= workload.target else 'missed'}"
        floor = workload.operations and found.seconds * rate / workload.operations
        cells = [
            workload.title if name == ours else "",
            name,
            duration(found.seconds),
            speed,
            target,
            f"{found.peak / 1e6:,.0f} MB" if found.peak > 5e6 else "",
            "" if found.error is None else f"{found.error:.0e}",
            f"{floor:.2f}" if floor else "",
        ]
        yield f"| {' | '.join(cells)} |"


def duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.0f} ms" if seconds < 0.2 else f"{seconds:.2f} s"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(runner.WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5, help="the best round counts")
    parser.add_argument("--data", type=Path, help="keep the generated data in this folder")
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(runner.WORKLOADS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    print(HEADER)
    rates = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.rows or runner.WORKLOADS:
            workload = runner.WORKLOADS[name]
            best, rate = run(workload, options.data or Path(scratch), options.rounds, options.ours)
            rates.append(rate / 1e9)
            print(*lines(workload, best, rate), sep="\n", flush=True)
    print(f"\nfloat32 products ran at {min(rates):,.0f} to {max(rates):,.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
