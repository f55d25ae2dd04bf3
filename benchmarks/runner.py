"""The steps that run in processes of their own, which find a workload by its name."""

from benchmarks import commands, elsewhere, in_memory, workload
from benchmarks.workload import product_rate as product_rate

WORKLOADS = {row.name: row for row in (*in_memory.ROWS, *commands.ROWS, *elsewhere.ROWS)}


def make(name, folder):
    WORKLOADS[name].make(folder)


def measure(name, contender, folder):
    return workload.measure(WORKLOADS[name].contenders[contender], folder)
