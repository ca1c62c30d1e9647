"""A model's preprocessing in torch. `training/encoder.py` does the same to the rows of a prepared graph."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lgcn_dist.errors import InputError
from lgcn_dist.interop.frames import as_table
from lgcn_dist.tables.discovery import spelling_of
from lgcn_dist.tables.features import origins_of, read_categories, read_numbers
from lgcn_dist.tables.problems import BadRows, raise_problems
from lgcn_dist.tables.values import codes_of
from lgcn_dist.training.curves import Curve
from lgcn_dist.training.preprocessing import Preprocessing


def _column(table: pa.Table, name: str) -> pa.Array:
    if (own := spelling_of(name, table.column_names, "The table")) is None:
        raise InputError(f"The table has no column '{name}', which the model was trained on.")
    values = table[own].combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _follow(curve: Curve, numbers: Tensor) -> tuple[Tensor, Tensor]:
    """The curve's value and its flags for each number. Both are zero for a missing one."""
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
    """Takes the raw numbers, with NaN for a missing one, and then a code for each category column."""

    def __init__(self, fitted: Preprocessing) -> None:
        super().__init__()
        self._fitted = fitted
        self.in_channels = len(fitted.scale) + len(fitted.vocabularies)
        # Not buffers: `model.float()` would round a shift such as a Unix time.
        self._shift = torch.tensor(fitted.shift, dtype=torch.float64)
        self._scale = torch.tensor(fitted.scale, dtype=torch.float64)

    def forward(self, x: Tensor) -> Tensor:
        fitted = self._fitted
        numbers, codes = x.split([len(fitted.scale), len(fitted.vocabularies)], dim=1)
        missing = numbers.isnan()
        shift, scale = self._shift.to(x.device), self._scale.to(x.device)
        scaled = ((numbers - shift) * scale).float().masked_fill(missing, 0)
        if fitted.damps:
            scaled = scaled.sign() * (1 + scaled.abs()).log2()
        if fitted.limit:
            scaled = scaled.clamp(-fitted.limit, fitted.limit)
        curve_flags = []
        for curve in fitted.curves:
            scaled[:, curve.column], own = _follow(curve, numbers[:, curve.column].double())
            curve_flags.append(own)
        if fitted.by_row:
            totals = scaled.abs().sum(1, keepdim=True)
            scaled = scaled / totals.masked_fill(totals == 0, 1)
        flags = [
            codes[:, place, None] == torch.arange(len(known), device=x.device)
            for place, known in enumerate(fitted.vocabularies)
        ]
        return torch.cat([scaled, missing[:, fitted.nullable], *flags, *curve_flags], 1)

    def matrix_of(self, source: Any) -> Tensor:
        """From a table or frame with the model's columns. float64, which keeps large numbers exact."""
        table, layout = as_table(source, "The table"), self._fitted.columns
        if not layout:
            return torch.empty(len(table), 0, dtype=torch.float64)
        columns = {column.name: _column(table, column.name) for column in layout}
        categories = [column.name for column in layout if column.kind == "category"]
        try:
            numbers = read_numbers(columns, layout, np.inf) + origins_of(layout)
            codes = [
                codes_of(read_categories(columns[name], name), known)
                for name, known in zip(categories, self._fitted.vocabularies, strict=True)
            ]
        except BadRows as bad:
            raise_problems([bad.problem("The table", 0)])
        except pa.ArrowException as error:
            raise InputError(f"The table's columns have other types than in training: {error}") from None
        return torch.from_numpy(np.column_stack([numbers, *codes]))
