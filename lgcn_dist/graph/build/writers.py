"""The arrays of one folder, each written in pieces."""

from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from lgcn_dist.graph.arrays import ArrayWriter
from lgcn_dist.graph.manifest import StoredArray
from lgcn_dist.ops.rows import Column, Ragged
from lgcn_dist.storage import Location


class ArrayWriters(ExitStack):
    def __init__(self, folder: Location) -> None:
        super().__init__()
        self._folder = folder
        self._writers: dict[str, ArrayWriter] = {}

    def __getitem__(self, name: str) -> ArrayWriter:
        if name not in self._writers:
            self._writers[name] = self.enter_context(ArrayWriter(self._folder / name))
        return self._writers[name]

    def append(self, columns: Mapping[str, Column]) -> None:
        for name, column in columns.items():
            if isinstance(column, Ragged):
                offsets, values = self[f"{name}.offsets"], self[f"{name}.values"]
                offsets.append(column.offsets[min(offsets.rows, 1) :] + np.int64(values.rows))
                values.append(column.values)
            else:
                self[name].append(column)

    def describe(self) -> dict[str, StoredArray]:
        return {name: writer.describe() for name, writer in self._writers.items()}
