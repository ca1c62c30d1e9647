"""The examples that a model has trained on, as files of sorted 64-bit keys named by their checksums."""

from collections.abc import Iterable, Sequence

import numpy as np

from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import checksum, file_checksum
from lgcn_dist.storage.scratch import Scratch
from lgcn_dist.storage.sealed import Damaged

_SMALL_FILE_BYTES = 1 << 20
_MOST_SMALL_FILES = 32


def _check(file: Location, found_checksum: str) -> None:
    if found_checksum != file.name:
        raise Damaged(f"{file} is damaged. Restore it from a copy, or choose a new output.")


def _write(keys: np.ndarray, folder: Location) -> Location:
    content = np.unique(keys).tobytes()
    file = folder / checksum(content)
    file.write_bytes(content)
    return file


class Seen:
    def __init__(self, files: Sequence[Location], scratch: Scratch) -> None:
        self._parts = []
        for file in files:
            path = scratch.local_copy(file)
            _check(file, file_checksum(Location.of(path)))
            self._parts.append(np.memmap(path, np.uint64, "r"))

    def holds(self, keys: np.ndarray) -> np.ndarray:
        found = np.zeros(len(keys), bool)
        for part in self._parts:
            found |= part.take(np.searchsorted(part, keys), mode="clip") == keys
        return found


def write_keys(batches: Iterable[np.ndarray], known: Seen, folder: Location, rank: int) -> list[Location]:
    fresh = (keys[~known.holds(keys)] for keys in batches)
    return [_write(keys, folder / f"{rank:04d}") for keys in fresh if len(keys)]


def merge_small(files: list[Location], folder: Location) -> list[Location]:
    """Each round adds a few keys, and each file costs a descriptor and a search."""
    small = [file for file in files if file.fs.size(file.path) < _SMALL_FILE_BYTES]
    if len(small) <= _MOST_SMALL_FILES:
        return files
    contents = [file.read_bytes() for file in small]
    for file, content in zip(small, contents, strict=True):
        _check(file, checksum(content))
    merged = _write(np.frombuffer(b"".join(contents), np.uint64), folder)
    return [*(file for file in files if file not in small), merged]
