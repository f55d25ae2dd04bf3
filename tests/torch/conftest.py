import pytest
import torch


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return torch.zeros(1, device=request.param).device


@pytest.fixture
def lowered_precision():
    """Let torch multiply float32 in TF32 or bfloat16, where the hardware can."""
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision("highest")
