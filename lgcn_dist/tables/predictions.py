"""A folder of predictions: Parquet parts, then `_manifest.json`, then `_SUCCESS`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location
from lgcn_dist.storage.location import draft_prefix
from lgcn_dist.tables.pairs import Pairs

_MANIFEST, _SUCCESS = "_manifest.json", "_SUCCESS"
_PART_BYTES = 512 << 20


def vectors(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])


@dataclass(frozen=True)
class Request:
    """What to predict. All but `embeddings` is for link tasks."""

    embeddings: bool = False
    top_k: int = 0
    pairs: Pairs | None = None


@dataclass(frozen=True)
class PredictionFolder:
    location: Location
    job: str  # the same for a retry, and in each part's name

    def check(self, overwrite: bool, precious: Sequence[Location]) -> None:
        self.location.require_folder("--output")
        for other in precious:
            if self.location.contains(other) or other.contains(self.location):
                raise InputError(f"--output: {self.location} overlaps {other}. Choose another folder.")
        strangers = [name for name in self.location.names() if not self._is_ours(name)]
        if strangers and not overwrite:
            raise InputError(
                f"--output: {self.location} already holds {', '.join(strangers[:3])}"
                f"{' and more' * (len(strangers) > 3)}. Choose an empty folder, or pass --overwrite."
            )

    def _is_ours(self, name: str) -> bool:
        if name in (_MANIFEST, _SUCCESS):
            manifest = (self.location / _MANIFEST).read_json()
            return isinstance(manifest, dict) and manifest.get("job") == self.job
        return name.startswith((f"part-{self.job}-", draft_prefix(_MANIFEST), draft_prefix(_SUCCESS)))

    def clear(self) -> None:
        (self.location / _SUCCESS).remove()
        for name in self.location.names():
            (self.location / name).remove()

    def write_parts(self, rank: int, batches: Iterable[pa.RecordBatch]) -> int:
        rows, parts, room = 0, 0, 0
        with ExitStack() as part:
            for batch in batches:
                if room <= 0:
                    part.close()
                    name = f"part-{self.job}-{rank:04d}-{parts:04d}.parquet"
                    file = part.enter_context((self.location / name).open("wb"))
                    # Floats gain nothing from a dictionary or statistics, and both slow the writer.
                    options = {"use_dictionary": ["prediction"], "write_statistics": ["id", "prediction"]}
                    writer = part.enter_context(pq.ParquetWriter(file, batch.schema, **options))
                    parts, room = parts + 1, _PART_BYTES
                writer.write_batch(batch)
                rows, room = rows + len(batch), room - batch.nbytes
        return rows

    def commit(self, manifest: Mapping[str, Any]) -> None:
        if not any(name.startswith(f"part-{self.job}-") for name in self.location.names()):
            raise InputError(f"--output: the workers do not share {self.location} with this machine.")
        (self.location / _MANIFEST).write_json({"job": self.job, **manifest})
        (self.location / _SUCCESS).write_bytes(b"")
