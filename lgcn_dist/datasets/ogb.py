"""The node data sets of the Open Graph Benchmark (Hu et al., 2020), converted in bounded memory."""

import gzip
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from lgcn_dist.datasets.matrices import csv_blocks, npz_blocks
from lgcn_dist.datasets.public import download_failure, label_lists
from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.storage.scratch import Scratch
from lgcn_dist.tables.predictions import vectors
from lgcn_dist.tables.splits import NO_SPLIT, SPLITS

SITE = "https://snap.stanford.edu/ogb/data/nodeproppred"
_TIMEOUT_SECONDS = 60
_NODE_ROWS, _EDGE_ROWS = 1 << 15, 1 << 19
_SPLIT_FILES = ("train", "valid", "test")
_DAMAGE = (
    BadZipFile,
    EOFError,
    IndexError,
    KeyError,
    ValueError,
    gzip.BadGzipFile,
    shutil.ReadError,
    zlib.error,
)


class Release(NamedTuple):
    archive: str  # also the name of the folder in it
    split: str
    is_binary: bool = False
    has_edge_features: bool = False  # and then none for nodes


OGB = {
    "ogbn-arxiv": Release("arxiv", "time"),
    "ogbn-products": Release("products", "sales_ranking"),
    "ogbn-proteins": Release("proteins", "species", has_edge_features=True),
    "ogbn-papers100M": Release("papers100M-bin", "time", is_binary=True),
}


def _labels(block: np.ndarray) -> pa.Array:
    if block.shape[1] > 1:
        return label_lists(block)
    return pa.array(block[:, 0].astype(np.float64), from_pandas=True).cast(pa.int64())  # NaN is unknown


@dataclass(frozen=True)
class OgbGraph:
    release: Release
    folder: Path

    def _csv(self, name: str, dtype: type, rows: int) -> Iterator[np.ndarray]:
        return csv_blocks(self.folder / f"{name}.csv.gz", dtype, rows)

    def _count(self, what: str) -> int:
        if self.release.is_binary:
            return next(npz_blocks(self.folder / "raw/data.npz", f"num_{what}s_list", 1)).item()
        return next(self._csv(f"raw/num-{what}-list", np.int64, 1)).item()

    def _whole(self, what: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        log.info("Converting %s %ss", f"{self._count(what):,}", what)
        rows = 0
        for batch in batches:
            rows += len(batch)
            yield batch
        if rows != self._count(what):
            raise ValueError(f"{rows:,} {what}s instead of {self._count(what):,}")

    def _edges(self) -> Iterator[np.ndarray]:
        if self.release.is_binary:
            return npz_blocks(self.folder / "raw/data.npz", "edge_index", _EDGE_ROWS, transposed=True)
        return self._csv("raw/edge", np.int64, _EDGE_ROWS)

    def _edges_with_features(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return zip(self._edges(), self._csv("raw/edge-feat", np.float32, _EDGE_ROWS), strict=True)

    def _edge_means(self) -> np.ndarray:
        """For each node, the mean over its edges, as in OGB's own baselines."""
        nodes = self._count("node")
        sums, degrees = np.zeros((nodes, 1)), np.zeros(nodes)
        for edges, features in self._edges_with_features():
            for ends in edges.T:
                sums = sums + np.stack([np.bincount(ends, column, nodes) for column in features.T], axis=1)
                degrees += np.bincount(ends, minlength=nodes)
        return sums / np.maximum(degrees, 1)[:, None]

    def _features_and_labels(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        features: Iterable[np.ndarray]
        if self.release.is_binary:
            features = npz_blocks(self.folder / "raw/data.npz", "node_feat", _NODE_ROWS)
            labels = npz_blocks(self.folder / "raw/node-label.npz", "node_label", _NODE_ROWS)
            return zip(features, labels, strict=True)
        if self.release.has_edge_features:
            means = self._edge_means()
            features = np.split(means, range(_NODE_ROWS, len(means), _NODE_ROWS))
        else:
            features = self._csv("raw/node-feat", np.float32, _NODE_ROWS)
        return zip(features, self._csv("raw/node-label", np.float32, _NODE_ROWS), strict=True)

    def _node_batches(self) -> Iterator[pa.RecordBatch]:
        splits = np.full(self._count("node"), NO_SPLIT, np.int8)
        for split, name in enumerate(_SPLIT_FILES):
            for ids in self._csv(f"split/{self.release.split}/{name}", np.int64, _EDGE_ROWS):
                splits[ids] = split
        for block, (features, labels) in enumerate(self._features_and_labels()):
            ids = block * _NODE_ROWS + np.arange(len(features))
            yield pa.record_batch(
                {
                    "id": ids,
                    "features": vectors(features.astype(np.float32)),
                    "label": _labels(labels),
                    "split": pa.array(SPLITS).take(pa.array(splits[ids], mask=splits[ids] == NO_SPLIT)),
                }
            )

    def _edge_batches(self) -> Iterator[pa.RecordBatch]:
        if self.release.has_edge_features:
            for edges, x in self._edges_with_features():
                yield pa.record_batch({"src": edges[:, 0], "dst": edges[:, 1], "edge_features": vectors(x)})
        else:
            for edges in self._edges():
                yield pa.record_batch({"src": edges[:, 0], "dst": edges[:, 1]})

    def tables(self) -> list[Iterable[pa.RecordBatch]]:
        """Nodes and edges. Each edge is as published: once, and from the citing paper to the cited."""
        return [self._whole("node", self._node_batches()), self._whole("edge", self._edge_batches())]


def _download(name: str, archive: Path) -> None:
    url = f"{SITE}/{archive.name}"
    log.info("Downloading %s", url)
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, archive.open("wb") as file:
            shutil.copyfileobj(response, file)
            if response.length:
                raise OSError("the connection closed early")
    except (OSError, HTTPException) as error:
        raise download_failure(name, f"{url}: {error}") from None


@contextmanager
def open_ogb(name: str, raw: str | None) -> Iterator[OgbGraph]:
    """`raw` is OGB's zip file, or the folder in it. Faults in the files are InputError within the block."""
    release = OGB[name]
    with closing(Scratch(secrets.token_hex(8))) as scratch:
        source = scratch.path / f"{release.archive}.zip" if raw is None else Path(raw)
        if raw is None:
            _download(name, source)
        try:
            folder = source
            if source.is_file():
                shutil.unpack_archive(source, scratch.path, "zip")
                folder = scratch.path / release.archive
            if not (folder / "split" / release.split).is_dir():
                raise InputError(
                    f"--raw: {source} is not {name}. Give OGB's {release.archive}.zip, or the folder that "
                    f"holds its raw/ and split/{release.split}/."
                )
            yield OgbGraph(release, folder)
        except (*_DAMAGE, FileNotFoundError) as error:
            raise InputError(f"{source} is not the whole of {name} ({error}). Download it again.") from None
