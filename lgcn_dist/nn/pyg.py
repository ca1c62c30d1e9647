"""Any PyG layer that takes `(x_src, x_dst)` as a layer of ours."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from lgcn_dist.errors import InputError
from lgcn_dist.nn.block import Block
from lgcn_dist.nn.network import Layer
from lgcn_dist.ops.csr import Csr

# Nodes 0 and 1 hear from 2, 3 and 4. Those have neighbours of their own, which a block of 0 and 1 lacks.
_PROBE = torch.tensor([[1, 2, 3, 0, 2, 4, 5, 6, 7, 5, 0, 1, 2], [0, 0, 0, 1, 1, 1, 2, 2, 3, 4, 4, 6, 7]])
_PROBE_NODES, _PROBE_SOURCES, _PROBE_DESTINATIONS = 8, 5, 2


class PygLayer(Layer):
    """Gives the layer `edge_attr`, `edge_weight` and `size` where its `forward` names them."""

    reads_in_place = False
    rows_per_edge = 5

    def __init__(self, conv: nn.Module, channels: int, edge_channels: int) -> None:
        super().__init__()
        self.conv = conv
        self.arguments = set(inspect.signature(conv.forward).parameters) - (
            {"edge_attr"} if not edge_channels else set()
        )
        self._sum_scale: Tensor | None = None
        self._aggregated: Tensor | None = None
        self._is_sum = False
        if isinstance(conv, MessagePassing):
            conv.register_aggregate_forward_hook(self._after_aggregation)
        self._examine(channels, edge_channels)

    def _after_aggregation(self, _conv: nn.Module, _inputs: Any, out: Tensor) -> Tensor:
        if self._sum_scale is None:
            self._aggregated = out
            return out
        return out * self._sum_scale.view(-1, *[1] * (out.dim() - 1)) if self._is_sum else out

    def _call(self, x: Tensor | tuple[Tensor, Tensor], block: Block) -> Tensor:
        size = len(block.src_degree), block.num_dst
        offered = {"edge_attr": block.edge_attr, "edge_weight": block.edge_weight, "size": size}
        given = {
            name: value for name, value in offered.items() if name in self.arguments and value is not None
        }
        return self.conv(x, block.edge_index, **given)

    def propagate(self, x_src: Tensor, x_dst: Tensor, block: Block) -> Tensor:
        self._sum_scale = block.sample_scale
        return self._call((x_src, x_dst), block)

    def _examine(self, channels: int, edge_channels: int) -> None:
        """Refuses a layer that a block cannot serve, and finds whether it sums and which weights it uses."""
        name, random = type(self.conv).__name__, torch.Generator().manual_seed(0)
        x = torch.randn(_PROBE_NODES, channels, generator=random)
        attr = torch.randn(_PROBE.shape[1], edge_channels, generator=random) if edge_channels else None
        whole = Block.from_edge_index(_PROBE, len(x), edge_attr=attr)
        doubled = Block.from_edge_index(
            _PROBE.repeat(1, 2), len(x), None, attr if attr is None else attr.repeat(2, 1)
        )
        rows, edges = _PROBE_DESTINATIONS, int(whole.csr.indptr[_PROBE_DESTINATIONS])
        csr = Csr(whole.csr.indptr[: rows + 1], whole.csr.indices[:edges])
        degrees = whole.src_degree[:_PROBE_SOURCES], whole.dst_degree[:rows], whole.dst_count[:rows]
        part = Block(csr, *degrees, None, None if whole.edge_attr is None else whole.edge_attr[:edges])
        self.conv.eval()
        try:
            with torch.enable_grad():
                expected, once = self._call(x, whole), self._aggregated
                self._call(x, doubled)
                twice, found = self._aggregated, self._call((x[:_PROBE_SOURCES], x[:rows]), part)
        except Exception as error:
            raise InputError(
                f"model.name: {name} must take forward((x_src, x_dst), edge_index) and a whole graph. "
                f"On a small graph it raised {type(error).__name__}: {error}"
            ) from None
        if expected.shape != x.shape:
            raise InputError(
                f"model.name: {name} was built for {channels} channels, and gives {expected.shape[1:]}."
            )
        if found.shape != expected[:rows].shape or not torch.allclose(found, expected[:rows], atol=1e-4):
            raise InputError(
                f"model.name: {name} gives other results on some nodes and their neighbours than on the "
                "whole graph, so it cannot be evaluated exactly. A layer may look only one hop away, and "
                "not at its neighbours' degrees."
            )
        self._is_sum = once is not None and twice is not None and torch.allclose(twice, 2 * once, atol=1e-4)
        self._aggregated = None
        if expected.requires_grad:
            expected.sum().backward()
        for parameter in self.conv.parameters():  # DDP would wait for ever for a gradient that never comes
            parameter.requires_grad_(parameter.grad is not None).grad = None
        self.conv.train()
