"""`dataset`: writes a generated or public data set as Parquet tables."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from lgcn_dist.datasets.ogb import OGB, open_ogb
from lgcn_dist.datasets.public import PUBLIC, load_public
from lgcn_dist.datasets.synthetic import SyntheticGraph
from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location

NAMES = ("synthetic", *PUBLIC, *OGB)
_MARK = b"lgcn_dist.dataset"


class DatasetResult(TypedDict):
    nodes: str
    edges: str


def _check_replaceable(file: Location) -> None:
    if file.exists():
        try:
            with file.open() as content:
                is_ours = _MARK in (pq.read_schema(content).metadata or {})
        except (pa.ArrowInvalid, OSError):
            is_ours = False
        if not is_ours:
            raise InputError(f"{file} already exists. Remove it, or choose another folder.")


def _write(file: Location, batches: Iterable[pa.RecordBatch]) -> None:
    first = next(batches := iter(batches))
    schema = first.schema.with_metadata({_MARK: b""})
    try:
        with (
            file.open("wb") as output,
            pq.ParquetWriter(output, schema, use_dictionary=["label", "split"]) as writer,
        ):
            for batch in itertools.chain([first], batches):
                writer.write_batch(batch)
    except BaseException:
        file.remove()  # closing the writer has made a part of the table look whole
        raise


@contextmanager
def _tables(name: str, raw: str | None, sizes: dict[str, int]) -> Iterator[list[Iterable[pa.RecordBatch]]]:
    if name in OGB:
        with open_ogb(name, raw) as published:
            yield published.tables()
    elif name in PUBLIC:
        yield [[batch] for batch in load_public(name, raw)]
    else:
        graph = SyntheticGraph(**sizes)
        yield [graph.node_batches(), graph.edge_batches()]


def dataset(name: str, folder: str, raw: str | None = None, **sizes: int) -> DatasetResult:
    if name not in NAMES:
        raise InputError(f"Unknown data set '{name}'. Choose from: {', '.join(NAMES)}.")
    if sizes and name != "synthetic":
        raise InputError(f"--{next(iter(sizes))} is only for the synthetic data set.")
    location = Location.of(folder)
    location.require_folder("DIR")
    files = location / "nodes.parquet", location / "edges.parquet"
    for file in files:
        _check_replaceable(file)
    with _tables(name, raw, sizes) as tables:
        for file in files:
            file.remove()  # so that new nodes never lie beside old edges
        for file, batches in zip(files, tables, strict=True):
            _write(file, batches)
    return DatasetResult(nodes=str(files[0]), edges=str(files[1]))
