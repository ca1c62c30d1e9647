import torch

from lgcn_dist.ops.softplus import softplus


def test_softplus_equals_torchs_at_zero_and_far_from_it():
    x = torch.cat([torch.linspace(-30, 30, 241), torch.tensor([0, -1e30, 1e30])]).requires_grad_()
    found, expected = softplus(x), torch.nn.functional.softplus(x)
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=2e-7)
    gradients = (torch.autograd.grad(output.sum(), x) for output in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=0)
