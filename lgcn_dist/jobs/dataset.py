"""`dataset`: writes a generated or public data set as Parquet tables."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from lgcn_dist.datasets.ogb import OGB, open_ogb
from lgcn_dist.datasets.public import PUBLIC, load_public
from lgcn_dist.datasets.synthetic import SyntheticGraph
from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location
from lgcn_dist.storage.location import draft_prefix
from lgcn_dist.storage.ownership import some_of, strangers_in

NAMES = ("synthetic", *PUBLIC, *OGB)
_MARK = b"lgcn_dist.dataset"


class DatasetResult(TypedDict):
    nodes: str
    edges: str


def _is_ours(file: Location) -> bool:
    try:
        with file.open() as content:
            return _MARK in (pq.read_schema(content).metadata or {})
    except (pa.ArrowInvalid, OSError):
        return False


def _check_folder(folder: Location, files: Sequence[Location], raw: str | None) -> None:
    """Refuses a folder with a user's files, unless an earlier call has written its tables there."""
    folder.require_folder("DIR")
    present = [file for file in files if file.exists()]
    for file in present:
        if not _is_ours(file):
            raise InputError(f"{file} already exists. Remove it, or choose another folder.")
    strangers = strangers_in(folder, lambda name: raw and (folder / name).contains(Location.of(raw)))
    if strangers and not present:
        raise InputError(
            f"DIR: {folder} holds {some_of(strangers)}. "
            f"Choose a new or empty folder, such as {folder / 'new'}."
        )


def _write(file: Location, batches: Iterable[pa.RecordBatch]) -> None:
    first = next(batches := iter(batches))
    schema = first.schema.with_metadata({_MARK: b""})
    with (
        file.plain_errors(),
        file.open("wb") as output,
        pq.ParquetWriter(output, schema, use_dictionary=["label", "split"]) as writer,
    ):
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)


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
    files = location / "nodes.parquet", location / "edges.parquet"
    _check_folder(location, files, raw)
    drafts = [location / f"{draft_prefix(file.name)}lgcn_dist" for file in files]
    try:
        with _tables(name, raw, sizes) as tables:
            for draft, batches in zip(drafts, tables, strict=True):
                _write(draft, batches)
        files[-1].remove()  # so that new nodes never lie beside old edges
        for draft, file in zip(drafts, files, strict=True):
            draft.move_to(file)
    finally:
        for draft in drafts:
            draft.remove()
    return DatasetResult(nodes=str(files[0]), edges=str(files[1]))
