"""Run workloads beside their peers, in turn, and print a Markdown table.

For the table of jobs and the map of shapes, see `python -m benchmarks jobs --help` and
`python -m benchmarks map --help`.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks import machine, runner
from benchmarks.workload import duration, made

SLOW_SECONDS = 20
BASELINE = "isotrope, baseline"
HEADER = """\
| Workload | Library | Time | Over ours | Target | Peak memory | Error | Over the floor |
|---|---|--:|--:|---|--:|--:|--:|"""


def in_fresh_process(function, *arguments):
    # A fork server is small, so a child's peak memory is its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def entrants(workload, options):
    """Return the contender behind each line of a row, and where it imports isotrope from."""
    ours, *peers = workload.contenders
    if options.target_peers:
        peers = workload.against or peers
    baseline = {BASELINE: (ours, options.baseline.resolve())} if options.baseline else {}
    return {
        ours: (ours, None),
        **baseline,
        **{name: (name, None) for name in peers if not options.ours},
    }


def run(workload, root, options):
    """Return each contender's best measurement, and the names of those that failed."""
    make = partial(in_fresh_process, runner.make, workload.name)
    folder = made(root / (workload.folder or workload.name), make)
    best, failed = {}, []
    for _ in range(options.rounds):
        for name, (contender, source) in entrants(workload, options).items():
            is_first = name not in best
            if name in failed or (not is_first and best[name].seconds >= SLOW_SECONDS):
                continue
            try:
                new = in_fresh_process(
                    runner.measure, workload.name, contender, folder, is_first, source
                )
            except Exception as error:  # A baseline may lack a feature. The other rows still count.
                print(f"{workload.name}: {name} failed: {error!r}", file=sys.stderr)
                failed.append(name)
                continue
            # The data and seeds are the same in every round, so the first one's error stands.
            kept = best.setdefault(name, new)
            if new.seconds < kept.seconds:
                kept.seconds, kept.peak = new.seconds, new.peak
    return best, failed


def lines(workload, best, rate):
    ours, *peers = best
    against = [name for name in peers if name in (workload.against or workload.contenders)]
    aim = (machine.blas_uses_avx512() and workload.target_avx512) or workload.target
    for name, found in best.items():
        speed, target = f"{found.seconds / best[ours].seconds:.2f}×" if name != ours else "", ""
        if name == ours and against and aim:
            ratio = min(best[peer].seconds for peer in against) / found.seconds
            target = f"{aim:.3g}×, {'met' if ratio >= aim else 'missed'}"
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


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(runner.WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5, help="the best round counts")
    parser.add_argument("--data", type=Path, help="keep the generated data in this folder")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--ours", action="store_true", help="leave out the peers")
    peers.add_argument("--target-peers", action="store_true", help="only those that a target names")
    parser.add_argument("--baseline", type=Path, help="also run another checkout's src folder")
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "isotrope").is_dir():
        parser.error(f"{options.baseline} holds no isotrope package; give a checkout's src folder")
    if unknown := set(options.rows) - set(runner.WORKLOADS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    print(in_fresh_process(machine.describe), HEADER, sep="\n\n", flush=True)
    rates, failures = [], set()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.rows or runner.WORKLOADS:
            workload = runner.WORKLOADS[name]
            best, failed = run(workload, options.data or Path(scratch), options)
            rate = in_fresh_process(runner.product_rate, workload.device)
            rates.append(rate / 1e9)
            failures.update(failed)
            if next(iter(workload.contenders)) not in failed:
                print(*lines(workload, best, rate), sep="\n", flush=True)
    print(f"\nfloat32 products ran at {min(rates):,.0f} to {max(rates):,.0f} GFLOP/s.")
    if failures - {BASELINE}:
        sys.exit("Some contenders failed, and their lines are missing.")


if __name__ == "__main__":
    machine.share_blas_kernel()
    if sys.argv[1:2] in (["jobs"], ["map"]):
        import_module(f"benchmarks.{sys.argv[1]}.command").main(sys.argv[2:])
    else:
        main()
