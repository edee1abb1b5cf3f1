"""The faults of PyTorch's CUDA kernels that docs/findings.md lists, each shown without the judge."""

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def test_avg_pools_channels_last_gradient_ignores_the_padding(device):
    def gradient(memory_format):
        x = torch.zeros(1, 2, 4, 4, device=device).to(memory_format=memory_format).requires_grad_()
        y = functional.avg_pool2d(x, 2, padding=1)
        return torch.autograd.grad(y, x, 4 * torch.arange(3.0, device=device).expand_as(y))[0][
            0, 0, 0
        ].tolist()

    assert gradient(torch.contiguous_format) == [0, 1, 1, 2]
    assert gradient(torch.channels_last) == [0, 0, 1, 1]


@pytest.mark.parametrize(("backend", "answer"), [(SDPBackend.MATH, 0), (SDPBackend.CUDNN_ATTENTION, 1)])
def test_cudnn_attention_attends_in_a_fully_masked_row(backend, answer, device):
    x = torch.ones(1, 1, 8, 8, dtype=torch.float16, device=device)
    with sdpa_kernel(backend):
        y = functional.scaled_dot_product_attention(
            x, x, x, torch.zeros(8, 8, dtype=torch.bool, device=device)
        )
    assert y.unique().tolist() == [answer]


def test_cumsum_adds_in_16_bits(device):
    x = torch.full((1, 4096), 1 + 2**-10, dtype=torch.float16, device=device)
    assert not torch.equal(x.cumsum(1), x.float().cumsum(1).half())
    assert torch.ones(4096, 2, dtype=torch.float16, device=device).cumsum(0)[-1, 0] == 2048
