"""The examples that a model has trained on, as files of sorted 64-bit keys."""

from collections.abc import Iterable, Sequence

import numpy as np

from lgcn_dist.storage import Location
from lgcn_dist.storage.scratch import Scratch


class Seen:
    def __init__(self, files: Sequence[Location], scratch: Scratch) -> None:
        self._parts = [np.memmap(scratch.local_copy(file), np.uint64, "r") for file in files]

    def holds(self, keys: np.ndarray) -> np.ndarray:
        found = np.zeros(len(keys), bool)
        for part in self._parts:
            found |= part.take(np.searchsorted(part, keys), mode="clip") == keys
        return found


def write_keys(batches: Iterable[np.ndarray], known: Seen, folder: Location, rank: int) -> list[Location]:
    files: list[Location] = []
    for keys in batches:
        if len(new := np.unique(keys[~known.holds(keys)])):
            files.append(folder / f"{rank:04d}-{len(files):04d}")
            files[-1].write_bytes(new.tobytes())
    return files
