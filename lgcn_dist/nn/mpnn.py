"""A message-passing network whose messages use edge features: xᵢ' = MLP(xᵢ + Σⱼ ReLU(xⱼ + W eᵢⱼ)).

The layer is GINE, from Hu et al., "Strategies for Pre-training Graph Neural Networks" (2020). Its cost for
each edge grows with the width, where that of Gilmer et al.'s edge networks grows with the width squared.
"""

from torch import nn
from torch_geometric.nn import GINConv, GINEConv

from lgcn_dist.nn.pyg import PygStack


class MPNN(PygStack):
    """Without edge features, the message is xⱼ."""

    def conv_of(self, channels: int) -> nn.Module:
        update = nn.Sequential(nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, channels))
        return GINEConv(update, edge_dim=self.edge_channels) if self.edge_channels else GINConv(update)
