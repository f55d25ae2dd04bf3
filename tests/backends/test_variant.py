"""Which kernels are chosen."""

import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from isotrope._backends import compiled


def imported_afresh(monkeypatch, setting):
    monkeypatch.setenv("ISOTROPE_KERNELS", setting)
    return runpy.run_path(compiled.__file__)


@pytest.mark.parametrize("setting", ["none", "avx512", "avx2", "neon"])
def test_the_environment_holds_the_kernels_to_a_variant(monkeypatch, setting):
    expected = setting if setting in compiled.AVAILABLE else None
    assert imported_afresh(monkeypatch, setting)["VARIANT"] == expected


@pytest.mark.parametrize("setting", ["", "neon"])
def test_on_arm_wide_products_are_left_to_blas_unless_neon_is_asked_for(monkeypatch, setting):
    only_neon = SimpleNamespace(variants=lambda: {"neon": 16})
    monkeypatch.setitem(sys.modules, "isotrope._backends._kernels", only_neon)
    module = imported_afresh(monkeypatch, setting)
    assert module["sparse_pays"](5000, 32)
    assert module["moments_pay"](8, "float64")
    assert module["moments_pay"](400, "float32") == module["apply_pays"](400, 32) == bool(setting)


def test_a_misspelt_variant_is_refused(monkeypatch):
    with pytest.raises(ValueError, match='ISOTROPE_KERNELS is "avx"'):
        imported_afresh(monkeypatch, "avx")


def test_without_the_extension_every_job_is_left_to_numpy(monkeypatch):
    monkeypatch.setitem(sys.modules, "isotrope._backends._kernels", None)
    module = imported_afresh(monkeypatch, "")
    assert module["VARIANT"] is None
    assert not module["takes"](np.ones((3, 2)))


def test_the_variants_are_those_that_numpy_finds_the_instructions_for():
    kernels = pytest.importorskip("isotrope._backends._kernels")
    has = np._core._multiarray_umath.__cpu_features__
    assert ("avx2" in kernels.variants()) == (has["AVX2"] and has["FMA3"] and has["F16C"])
    if sys.platform != "darwin":  # It hides the AVX-512 registers from a thread until their use.
        assert ("avx512" in kernels.variants()) == (has["AVX512_SKX"] and has["AVX512VNNI"])
