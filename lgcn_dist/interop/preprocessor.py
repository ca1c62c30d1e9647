"""A model's preprocessing in torch. `training/feature_encoder.py` does the same to stored rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lgcn_dist.errors import InputError
from lgcn_dist.interop.frames import as_table
from lgcn_dist.ops.rows import Ragged
from lgcn_dist.tables.discovery import spelling_of
from lgcn_dist.tables.features import origins_of, read_categories, read_numbers, read_slots, split_slots
from lgcn_dist.tables.problems import BadRows, raise_problems
from lgcn_dist.tables.tokens import MOST_OF_A_NODE, MOST_OF_AN_EDGE
from lgcn_dist.tables.values import codes_of
from lgcn_dist.training.curves import Curve
from lgcn_dist.training.cycles import cycle_flags
from lgcn_dist.training.preprocessing import Preprocessing
from lgcn_dist.training.token_inputs import TokenLookup


def _column(table: pa.Table, name: str) -> pa.Array:
    if (own := spelling_of(name, table.column_names, "The table")) is None:
        raise InputError(f"The table has no column '{name}', which the model was trained on.")
    values = table[own].combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _one_hot(codes: Tensor, count: int) -> Tensor:
    return codes[:, None] == torch.arange(count, device=codes.device)


def _follow(curve: Curve, numbers: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the curve's value and its flags for each number. Both are zero for a missing one."""
    knots, is_known = numbers.new_tensor(curve.knots), ~numbers.isnan()
    numbers = numbers.nan_to_num().clamp(knots[0], knots[-1])
    high = torch.searchsorted(knots, numbers).clamp(min=1)
    share = (numbers - knots[high - 1]) / (knots[high] - knots[high - 1])

    def along(heights: list[float]) -> Tensor:
        table = numbers.new_tensor(heights or [0.0] * len(knots))
        return table[high - 1].lerp(table[high], share)

    distances = (along(curve.positions)[:, None] - torch.arange(curve.flags, device=numbers.device)).abs()
    return (along(curve.levels) * is_known).float(), ((1 - distances).relu() * is_known[:, None]).float()


class Preprocessor(nn.Module):
    """Takes the hashes of any hashed columns, the raw numbers, and then a code for each category column.

    NaN stands for a missing number, and fills up a column's hashes.
    """

    def __init__(self, fitted: Preprocessing, *, of_edges: bool = False) -> None:
        super().__init__()
        self._fitted = fitted.for_edges() if of_edges else fitted
        self._most: Mapping[str, int] = MOST_OF_AN_EDGE if of_edges else MOST_OF_A_NODE
        slots = sum(self._most.get(column.kind, 0) for column in fitted.columns)
        self._widths = [slots, len(fitted.scale), len(fitted.vocabularies)]
        self.in_channels = sum(self._widths)
        # Not buffers: `model.float()` would round a shift such as a Unix time.
        self._shift = torch.tensor(fitted.shift, dtype=torch.float64)
        self._scale = torch.tensor(fitted.scale, dtype=torch.float64)

    def forward(self, x: Tensor) -> Tensor:
        fitted = self._fitted
        slots, numbers, codes = x.split(self._widths, dim=1)
        scaled, flags = self._scaled(numbers), [numbers.isnan()[:, fitted.nullable]]
        flags += [_one_hot(codes[:, place], len(known)) for place, known in enumerate(fitted.vocabularies)]
        for curve in fitted.curves:
            scaled[:, curve.column], own = _follow(curve, numbers[:, curve.column].double())
            flags.append(own)
        for cycle in fitted.cycles:
            places = cycle_flags([cycle], numbers[:, [cycle.column]].float().numpy(force=True), 0)
            flags.append(_one_hot(torch.from_numpy(places[:, 0]).to(x.device), cycle.flags))
        hashes, _ = (
            split_slots(slots.numpy(force=True), fitted.columns, self._most) if fitted.tokens else ([], 0)
        )
        for tokens, own_hashes in zip(fitted.tokens, hashes, strict=True):
            offsets, inputs, values = TokenLookup(tokens, 0).entries(own_hashes)
            bag = np.zeros((len(x), tokens.width), np.float32)
            bag[Ragged(offsets, inputs).row_of_values(), inputs] = values
            flags.append(torch.from_numpy(bag).to(x.device))
        return torch.cat([scaled, *flags], 1)

    def _scaled(self, numbers: Tensor) -> Tensor:
        fitted, shift, scale = self._fitted, self._shift.to(numbers.device), self._scale.to(numbers.device)
        scaled = ((numbers - shift) * scale).float().masked_fill(numbers.isnan(), 0)
        if fitted.damps:
            scaled = scaled.sign() * (1 + scaled.abs()).log2()
        if fitted.limit:
            scaled = scaled.clamp(-fitted.limit, fitted.limit)
        if fitted.by_row:
            totals = scaled.abs().sum(1, keepdim=True)
            scaled = scaled / totals.masked_fill(totals == 0, 1)
        return scaled

    def matrix_of(self, source: Any, *, without_weight: bool = False) -> Tensor:
        """From a table or frame with the model's columns. float64, which keeps large numbers exact."""
        table, layout = as_table(source, "The table"), self._fitted.columns
        layout = layout[:-1] if without_weight else layout
        if not layout:
            return torch.empty(len(table), 0, dtype=torch.float64)
        columns = {column.name: _column(table, column.name) for column in layout}
        categories = [column.name for column in layout if column.kind == "category"]
        try:
            slots = read_slots(columns, layout, self._most)
            numbers = read_numbers(columns, layout, np.inf) + origins_of(layout)
            codes = [
                codes_of(read_categories(columns[name], name), known)
                for name, known in zip(categories, self._fitted.vocabularies, strict=True)
            ]
        except BadRows as bad:
            raise_problems([bad.problem("The table", 0)])
        except pa.ArrowException as error:
            raise InputError(f"The table's columns have other types than in training: {error}") from None
        return torch.from_numpy(np.column_stack([*slots, numbers, *codes]))
