import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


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
