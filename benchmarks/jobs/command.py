"""Time each job at a small and a large size, in turn with what it is compared with."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import machine
from benchmarks.jobs.table import JOBS, LARGE, SMALL
from benchmarks.timing import median_time
from benchmarks.workload import duration, warm_free_memory

HEADER = """\
| Job | Data | Against | isotrope | The other | Over ours | Target | Difference |
|---|---|---|--:|--:|--:|---|--:|"""
# A contender is not run again once it has taken this long in all.
ENOUGH_SECONDS = 6


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks jobs", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"some of: {', '.join(JOBS)}")
    parser.add_argument("--size", choices=["small", "large"], help="run only one size")
    parser.add_argument("--rounds", type=int, default=5, help="the best round counts")
    parser.add_argument("--table", type=Path, help="write the Markdown table to this file")
    options = parser.parse_args(arguments)
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"unknown jobs: {', '.join(sorted(unknown))}")
    return options


def run(job, size, rounds):
    """Return the line of one job at one size."""
    with tempfile.TemporaryDirectory() as folder:
        contest = job.prepare(size, Path(folder))
        times, summaries = ([], []), [None, None]
        warm_free_memory(size.pick(1 << 26, 1 << 30))
        for _ in range(rounds):
            for index, call in enumerate((contest.ours, contest.other)):
                if sum(times[index]) < ENOUGH_SECONDS:
                    seconds, result = median_time(call)
                    times[index].append(seconds)
                    if summaries[index] is None:
                        summaries[index] = contest.summary(result)
                    del result
        difference = contest.difference(*summaries)
    ours, other = map(min, times)
    verdict = "met" if other / ours >= job.target else "missed"
    cells = [job.title, contest.data, job.against, duration(ours), duration(other)]
    cells += [f"{other / ours:.2f}×", f"{job.target:g}×, {verdict}", f"{difference:.0e}"]
    return f"| {' | '.join(cells)} |"


def main(arguments):
    options = parse(arguments)
    sizes = {"small": [SMALL], "large": [LARGE], None: [SMALL, LARGE]}[options.size]
    lines, failed = [machine.describe(), "", HEADER], []
    print(*lines, sep="\n", flush=True)
    for name in options.jobs or JOBS:
        for size in sizes:
            try:
                lines.append(run(JOBS[name], size, options.rounds))
            except Exception as error:  # The other jobs still count.
                print(f"{name} failed: {error!r}", file=sys.stderr)
                failed.append(name)
            else:
                print(lines[-1], flush=True)
    if options.table:
        options.table.write_text("\n".join([*lines, ""]), encoding="utf-8")
    if failed:
        sys.exit("Some jobs failed, and their lines are missing.")
