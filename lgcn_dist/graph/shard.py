"""One shard, memory-mapped from this host's disk."""

import os
from collections.abc import Collection

import numpy as np

from lgcn_dist.graph.arrays import map_array
from lgcn_dist.graph.manifest import PreparedGraph, shard_folder
from lgcn_dist.ops.rows import Column, Ragged
from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import file_checksum
from lgcn_dist.storage.commits import MANIFEST
from lgcn_dist.storage.scratch import Scratch
from lgcn_dist.storage.sealed import Damaged


class Shard:
    def __init__(self, graph: PreparedGraph, index: int, scratch: Scratch) -> None:
        self.start, self.stop = map(int, graph.manifest.bounds[index : index + 2])
        self._graph, self._scratch = graph.location, scratch
        self._folder = shard_folder(graph.location, index)
        self._arrays = graph.manifest.shards[index].arrays

    def fetch(self, columns: Collection[str] = ()) -> None:
        """Brings some columns, or all, to this host and checks them, since kernels trust their indices."""
        for name, stored in self._arrays.items():
            if columns and name.partition(".")[0] not in columns:
                continue
            try:
                path = self._path(name)
                intact = (
                    os.path.getsize(path) == stored.nbytes
                    and file_checksum(Location.of(path)) == stored.checksum
                )
            except (FileNotFoundError, TypeError):  # a manifest of format 1 may name a type that is none
                intact = False
            if not intact:
                raise Damaged(
                    f"{self._folder / name} is missing or damaged, or else {self._graph / MANIFEST} is. "
                    f"Delete {self._graph} to have it prepared again. On a cluster, data.store must be a "
                    "place that every host can read."
                )

    def column(self, name: str) -> Column:
        if name in self._arrays:
            return self._map(name)
        return Ragged(self._map(f"{name}.offsets"), self._map(f"{name}.values"))

    def _path(self, name: str) -> str:
        return self._scratch.local_copy(self._folder / name)

    def _map(self, name: str) -> np.ndarray:
        return map_array(self._path(name), self._arrays[name].dtype, self._arrays[name].shape)
