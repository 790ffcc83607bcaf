import pytest
import torch
from torch import nn

from tensorcode.networks.speedups.linear import QuickLinear


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(32,), (1, 32), (3, 5, 32)])
def test_a_quick_product_equals_the_plain_one(bias, shape):
    layer = QuickLinear(32, 48, bias=bias)
    strided = torch.randn(*shape, 2)[..., 0]
    with torch.no_grad():
        torch.testing.assert_close(layer(strided), nn.Linear.forward(layer, strided))
    assert layer(strided).requires_grad
