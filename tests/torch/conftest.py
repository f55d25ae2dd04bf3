import sys

import pytest
import torch

from isotrope._io.containers import tensors


def only_for_tests(convert):
    """Fail where isotrope hands NumPy a tensor, which works on the CPU and on no other device."""

    def checked(*arguments, **options):
        caller = sys._getframe(1).f_globals["__name__"]
        assert not caller.startswith("isotrope."), f"{caller} gave a tensor to NumPy"
        return convert(*arguments, **options)

    return checked


@pytest.fixture(
    params=["cpu", "cpu as an accelerator", *(["cuda"] if torch.cuda.is_available() else [])]
)
def device(request, monkeypatch):
    if request.param == "cpu as an accelerator":
        monkeypatch.setattr(tensors, "_is_on_host", lambda _: False)
        monkeypatch.setattr(torch.Tensor, "__array__", only_for_tests(torch.Tensor.__array__))
    return torch.zeros(1, device=request.param.split()[0]).device


@pytest.fixture
def lowered_precision():
    """Let torch multiply float32 in TF32 or bfloat16, where the hardware can."""
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision("highest")
