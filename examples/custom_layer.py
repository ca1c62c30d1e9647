"""A layer of your own. From the checkout's root:

lgcn-dist train examples/cora.yaml model.name=examples.custom_layer:GatedConv output=runs/gated
"""

import torch
from torch_geometric.nn import MessagePassing


class GatedConv(MessagePassing):
    """The mean of the neighbours' messages, each let through by a gate that sees both ends."""

    def __init__(self, in_channels, out_channels):
        super().__init__(aggr="mean")
        self.gate = torch.nn.Linear(2 * in_channels, out_channels)
        self.value = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        # x is one tensor for a whole graph, or (x_src, x_dst) for a part of it. PyG takes both.
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return self.gate(torch.cat([x_i, x_j], dim=1)).sigmoid() * self.value(x_j)
