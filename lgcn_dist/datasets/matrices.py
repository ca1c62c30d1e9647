"""Matrices too large for memory, read in blocks of rows."""

import gzip
import itertools
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.lib import format as npy


def csv_blocks(file: Path, dtype: type, rows: int) -> Iterator[np.ndarray]:
    """From gzipped numbers with commas and no header."""
    with gzip.open(file, "rt") as text:
        while lines := list(itertools.islice(text, rows)):
            yield np.loadtxt(lines, dtype, delimiter=",", ndmin=2)


def npz_blocks(file: Path, key: str, rows: int, transposed: bool = False) -> Iterator[np.ndarray]:
    """From one array of an archive, which NumPy itself can only load whole."""
    with ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(file))
        streams = [stack.enter_context(archive.open(f"{key}.npy"))]
        npy.read_magic(streams[0])
        shape, by_column, dtype = npy.read_array_header_1_0(streams[0])
        height, width = shape[::-1] if transposed else (*shape, 1)[:2]
        if by_column != transposed:
            for column in range(1, width):
                streams.append(stack.enter_context(archive.open(f"{key}.npy")))
                streams[-1].seek(streams[0].tell() + column * height * dtype.itemsize)
        for start in range(0, height, rows):
            count = min(rows, height - start)
            size = count * width // len(streams) * dtype.itemsize
            yield np.hstack([np.frombuffer(each.read(size), dtype).reshape(count, -1) for each in streams])
