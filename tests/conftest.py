import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from tests.servers import seaweedfs_server

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")

# `make test` has these frameworks. `make test-windows` and `make test-python` do without them.
_NEEDS = {"torch": "torch", "io/containers/dask": "dask", "io/storage/test_urls.py": "distributed"}
collect_ignore = [path for path, package in _NEEDS.items() if not find_spec(package)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def reference():
    """The folder of public reference data, which is not part of the project."""
    folder = os.environ.get("ISOTROPE_REFERENCE")
    if not folder:
        pytest.skip("ISOTROPE_REFERENCE does not name the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def seaweedfs(request, tmp_path_factory):
    """Started before all tests, if any needs it, because it stalls writes for 15 seconds."""
    if shutil.which("weed") and any("s3" in item.fixturenames for item in request.session.items):
        with seaweedfs_server(tmp_path_factory.mktemp("s3")) as endpoint:
            yield endpoint
    else:
        yield None
