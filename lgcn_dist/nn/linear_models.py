"""The linear baselines, and the blend of one with a trained network."""

from typing import Self

import torch
from torch import Tensor, nn

from lgcn_dist.nn.features import Dropout, Features, Linear, SparseFeatures, SparseRows
from lgcn_dist.nn.network import Network
from lgcn_dist.nn.sage import SAGELayer

BLEND_PREFIX = "blend."  # of its tensors' names among a model's weights


class UnitRows(nn.Module):
    """Scales each row to length one, so that a long bag of words counts no more than a short one."""

    def forward(self, x: Features) -> Features:
        if isinstance(x, Tensor):
            return nn.functional.normalize(x)
        dense = [part for part in (x.dense, x.tail) if part is not None]
        squares = x.sparse[0].values.new_zeros(x.sparse[0].csr.num_rows)
        rows_of_entries = [part.csr.row_of_entries() for part in x.sparse]
        for part, rows in zip(x.sparse, rows_of_entries, strict=True):
            squares.index_add_(0, rows, part.values.square())
        scale = sum((part.square().sum(1) for part in dense), squares).sqrt().clamp(min=1e-12).reciprocal()
        sparse = tuple(
            SparseRows(part.csr, part.values * scale[rows])
            for part, rows in zip(x.sparse, rows_of_entries, strict=True)
        )
        first, last = (None if part is None else part * scale[:, None] for part in (x.dense, x.tail))
        return SparseFeatures(first, sparse, last)


class LinearModel(Network):
    """xᵢ W₁ + b, and with `neighbors` also mean(xⱼ) W₂. It begins with every weight at zero."""

    def __init__(self, in_channels: int, out_channels: int, neighbors: bool, unit_rows: bool) -> None:
        with torch.random.fork_rng([]):  # the layers draw weights that are never used
            layer = (SAGELayer if neighbors else Linear)(in_channels, out_channels)
        super().__init__([UnitRows() if unit_rows else Dropout(0), layer])
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("form", torch.tensor([in_channels, out_channels, neighbors, unit_rows]))

    @property
    def bias(self) -> Tensor:
        return next(parameter for parameter in self.parameters() if parameter.dim() == 1)


class Blend(nn.Module):
    """A model's output is `network_share` times its network's, plus that of `linear`."""

    network_share: Tensor

    def __init__(self, linear: LinearModel, network_share: float) -> None:
        super().__init__()
        self.linear = linear
        self.register_buffer("network_share", torch.tensor(network_share))

    @classmethod
    def take_from(cls, weights: dict[str, Tensor]) -> Self | None:
        """Removes the blend's tensors from a model's weights, and returns the blend if there was one."""
        names = [name for name in weights if name.startswith(BLEND_PREFIX)]
        own = {name.removeprefix(BLEND_PREFIX): weights.pop(name) for name in names}
        if not own:
            return None
        blend = cls(LinearModel(*own["linear.form"].tolist()), 0.0)
        blend.load_state_dict(own)
        return blend

    def forward(self, of_network: Tensor, of_linear: Tensor) -> Tensor:
        return self.network_share.to(of_network.device) * of_network + of_linear
