import os
from unittest.mock import patch

import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes on this machine."""
    # A scheduler serves HTTP even without a dashboard, on a fixed port unless told otherwise.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    # Starting workers sets thread limits in this process's environment too.
    with (
        patch.dict(os.environ),
        # Otherwise a worker that was killed is waited for half a minute.
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as started,
    ):
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected
