"""Layers and models. `LGCLConv`, `LGCN` and `GCN` take `forward(x, edge_index)` like PyG modules."""

from lgcn_dist.nn.block import Block
from lgcn_dist.nn.gcn import GCN, GCNLayer
from lgcn_dist.nn.lgcl import LGCLConv
from lgcn_dist.nn.lgcn import LGCN
from lgcn_dist.nn.network import Layer, Network

__all__ = ["GCN", "LGCN", "Block", "GCNLayer", "LGCLConv", "Layer", "Network"]
