import numpy as np
import pytest
from numpy.testing import assert_allclose

import isotrope


@pytest.mark.parametrize("solver", ["scatter", "qr", "gram"])
def test_null_axes_do_not_depend_on_row_order_or_solver(rng, solver):
    X = rng.standard_normal((20, 4)) @ rng.standard_normal((4, 9))
    model = isotrope.fit(rng.permutation(X), solver=solver)
    assert model.rank == 4
    assert_allclose(model.components, isotrope.fit(X).components, atol=1e-9)
    assert_allclose(model.components @ model.components.T, np.eye(9), atol=1e-12)
