import copy

import torch

from lgcn_dist.training.optimizer import Adam


def test_adam_takes_the_steps_of_torchs_class_and_skips_unused_weights():
    torch.manual_seed(0)
    ours = torch.nn.ModuleList([torch.nn.Linear(5, 3), torch.nn.Linear(2, 2)])
    theirs, x = copy.deepcopy(ours), torch.randn(7, 5)
    optimizers = Adam(ours, 0.1, 0.01), torch.optim.Adam(theirs.parameters(), 0.1, weight_decay=0.01)
    for network, optimizer in zip((ours, theirs), optimizers, strict=True):
        for _ in range(5):
            optimizer.zero_grad()
            network[0](x).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
