"""Time calls in this process, where contenders take turns."""

import statistics
import sys
import time
from functools import cache

# A quick call is repeated for this long, and its median counts.
REPEAT_SECONDS = 0.05


def median_time(call):
    """Return the seconds that a call takes without a cached plan, and its result."""
    _wait_for_idle_threads()
    times, total = [], 0
    while total < REPEAT_SECONDS:
        result = None  # Freeing the last result is no part of the next call.
        forget_plans()
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        total += times[-1]
    return statistics.median(times), result


def forget_plans():
    """Empty whatever isotrope remembers of earlier jobs, since a user's next job is another."""
    for function in _job_caches():
        function.cache_clear()


@cache
def _job_caches():
    """Find the caches of jobs. Those that describe the machine lie in lower packages."""
    from isotrope import fit  # noqa: F401 (loads the modules of a fit)

    packages = tuple(f"isotrope.{name}" for name in ("_api", "_core", "_io", "_solvers"))
    return {
        value
        for name, module in list(sys.modules.items())
        if name.startswith(packages)
        for value in vars(module).values()
        if isinstance(value, type(_job_caches)) and value.__module__ == name
    }


def _wait_for_idle_threads(step=0.01, most_steps=100):
    """Each library's BLAS threads spin after their work, and would take the next one's cores."""
    for _ in range(most_steps):
        used = time.process_time()
        time.sleep(step)
        if time.process_time() - used < step / 10:
            return
