"""The steps that run in processes of their own, which find a workload by its name."""

import os
import sys

from benchmarks import commands, elsewhere, in_memory, single_cells, workload
from benchmarks.workload import product_rate as product_rate

WORKLOADS = {
    row.name: row
    for module in (in_memory, commands, single_cells, elsewhere)
    for row in module.ROWS
}


def make(name, folder):
    WORKLOADS[name].make(folder)


def measure(name, contender, folder, judge, source=None):
    """Measure a contender. It and its child processes import isotrope from `source`, if given."""
    if source:
        sys.path.insert(0, str(source))
        os.environ["PYTHONPATH"] = str(source)
        import isotrope

        if not isotrope.__file__.startswith(str(source)):
            raise ImportError(f"isotrope came from {isotrope.__file__}, not from {source}.")
    return workload.measure(WORKLOADS[name].contenders[contender], folder, judge)
