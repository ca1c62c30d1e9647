"""A model's preprocessing in torch. `training/encoder.py` does the same to the rows of a prepared graph."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from lgcn_dist.errors import InputError
from lgcn_dist.interop.frames import as_table
from lgcn_dist.tables.features import read_categories
from lgcn_dist.tables.values import doubles
from lgcn_dist.training.model_card import Preprocessing


class Preprocessor(nn.Module):
    """Takes the raw numbers, with NaN for a missing one, and then a code for each category column."""

    def __init__(self, fitted: Preprocessing) -> None:
        super().__init__()
        self._fitted = fitted
        self.in_channels = len(fitted.scale) + len(fitted.vocabularies)
        # Not buffers: `model.float()` would round a shift such as a Unix time.
        self._shift, self._scale = (
            torch.tensor(part, dtype=torch.float64) for part in (fitted.shift, fitted.scale)
        )

    def forward(self, x: Tensor) -> Tensor:
        fitted = self._fitted
        numbers, codes = x.split([len(fitted.scale), len(fitted.vocabularies)], dim=1)
        missing = numbers.isnan()
        scaled = (
            ((numbers - self._shift.to(x.device)) * self._scale.to(x.device)).float().masked_fill(missing, 0)
        )
        if fitted.by_row:
            totals = scaled.abs().sum(1, keepdim=True)
            scaled = scaled / totals.masked_fill(totals == 0, 1)
        flags = [
            codes[:, place, None] == torch.arange(len(known), device=x.device)
            for place, known in enumerate(fitted.vocabularies)
        ]
        return torch.cat([scaled, missing[:, fitted.nullable], *flags], 1)

    def matrix_of(self, source: Any) -> Tensor:
        """From a table or frame with the model's columns. float64, which keeps large numbers exact."""
        table = as_table(source, "The table")
        numbers, codes, vocabularies = [np.empty((len(table), 0))], [], iter(self._fitted.vocabularies)
        for name, kind, width, _ in self._fitted.columns:
            if name not in table.column_names:
                raise InputError(f"The table has no column '{name}', which the model was trained on.")
            values = table[name].combine_chunks()
            values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
            if kind == "category":
                known = pa.array(next(vocabularies), pa.large_string())
                codes.append(pc.index_in(read_categories(values, name), known).fill_null(-1).to_numpy())
                continue
            if kind == "vector":
                if (pc.list_value_length(values).fill_null(0).to_numpy() != width).any():
                    raise InputError(f"Each vector in the column '{name}' must have {width} numbers.")
                values = values.flatten()
            numbers.append(doubles(values).to_numpy(zero_copy_only=False).reshape(len(table), width))
        return torch.from_numpy(np.column_stack([*numbers, *codes]))
