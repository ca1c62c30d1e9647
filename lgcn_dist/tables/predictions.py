"""A folder of predictions: Parquet parts, then `_manifest.json`, then `_SUCCESS`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location
from lgcn_dist.storage.location import draft_prefix
from lgcn_dist.storage.ownership import some_of, strangers_in
from lgcn_dist.tables.pairs import Pairs
from lgcn_dist.tables.reach import refuse_writing_into

_MANIFEST, _SUCCESS = "_manifest.json", "_SUCCESS"
_PART = re.compile(r"part-([0-9a-f]{12})-\d{4,}-\d{4,}\.parquet")
_UNFINISHED = re.compile(r"_unfinished-[0-9a-f]{12}")  # readers of Parquet pass over such a name
_PART_BYTES = 512 << 20


def vectors(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])


@dataclass(frozen=True)
class Request:
    """What to predict. All but `embeddings` is for link tasks."""

    embeddings: bool = False
    top_k: int = 0
    pairs: Pairs | None = None


def _require_finite(batch: pa.RecordBatch) -> None:
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        is_list = pa.types.is_nested(column.type)
        values = pc.list_flatten(column) if is_list else column
        if not pa.types.is_floating(values.type) or pc.all(pc.is_finite(values), min_count=0).as_py():
            continue
        broken = pc.indices_nonzero(pc.invert(pc.is_finite(values)))
        rows = pc.unique(pc.list_parent_indices(column).take(broken)) if is_list else broken
        raise InputError(
            f"'{name}' is NaN or infinite in at least {len(rows):,} of the predictions, such as those whose "
            f"{batch.column_names[0]} is {batch[0].take(rows[:5]).to_pylist()}, so none are written. "
            "Look for huge features or edge values there and nearby, and replace them with null."
        )


@dataclass(frozen=True)
class PredictionFolder:
    location: Location
    job: str  # the same for a retry, and in each part's name

    def _part(self, rank: int, number: int) -> Location:
        return self.location / f"part-{self.job}-{rank:04d}-{number:04d}.parquet"

    def _part_names(self) -> list[str]:
        return list(filter(_PART.fullmatch, self.location.names()))

    def _jobs_by_name(self) -> dict[str, str]:
        """Returns which prediction wrote each of our files in the folder."""
        names = self.location.names()
        jobs = {match[0]: match[1] for match in map(_PART.fullmatch, names) if match}
        manifest = (self.location / _MANIFEST).read_json() if _MANIFEST in names else None
        # Parts vouch for a manifest that is damaged.
        if isinstance(manifest, dict) and manifest.keys() >= {"job", "model_version"}:
            jobs |= dict.fromkeys({_MANIFEST, _SUCCESS}.intersection(names), manifest["job"])
        elif jobs:
            jobs |= dict.fromkeys({_MANIFEST, _SUCCESS}.intersection(names), min(jobs.values()))
        return jobs

    def check(self, overwrite: bool, precious: Sequence[Location], tables: Sequence[str]) -> None:
        """Refuses a folder that overlaps what the job reads, or that holds anything but predictions."""
        folder = self.location
        folder.require_folder("--output")
        for other in precious:
            if folder.contains(other) or other.contains(folder):
                raise InputError(f"--output: {folder} overlaps {other}. Choose another folder.")
        jobs = self._jobs_by_name()
        refuse_writing_into(tables, "--output", folder, [self._part(0, 0), *(folder / name for name in jobs)])
        if strangers := strangers_in(folder, lambda name: name in jobs or _UNFINISHED.fullmatch(name)):
            raise InputError(
                f"--output: {folder} holds {some_of(strangers)}, and --overwrite replaces only predictions. "
                "Choose another folder."
            )
        if (others := sorted(name for name, job in jobs.items() if job != self.job)) and not overwrite:
            raise InputError(
                f"--output: {folder} holds other predictions: {some_of(others)}. Choose an empty folder, or "
                "pass --overwrite."
            )

    def begin(self) -> Self:
        """Returns the folder to write the parts in: this one, unless it has predictions to keep meanwhile."""
        leftovers = (draft_prefix(_MANIFEST), draft_prefix(_SUCCESS))
        for name in self.location.names():
            if _UNFINISHED.fullmatch(name) or name.startswith(leftovers):
                (self.location / name).remove()
        return (
            replace(self, location=self.location / f"_unfinished-{self.job}")
            if self._jobs_by_name()
            else self
        )

    def write_parts(self, rank: int, batches: Iterable[pa.RecordBatch]) -> int:
        rows, parts, room = 0, 0, 0
        with self.location.plain_errors(), ExitStack() as part:
            for batch in batches:
                _require_finite(batch)
                if room <= 0:
                    part.close()
                    file = part.enter_context(self._part(rank, parts).open("wb"))
                    # Floats gain nothing from a dictionary or statistics, and both slow the writer.
                    options = {"use_dictionary": ["prediction"], "write_statistics": ["id", "prediction"]}
                    writer = part.enter_context(pq.ParquetWriter(file, batch.schema, **options))
                    parts, room = parts + 1, _PART_BYTES
                writer.write_batch(batch)
                rows, room = rows + len(batch), room - batch.nbytes
        return rows

    def discard(self, draft: Self) -> None:
        """Removes what a failed job wrote in the folder that `begin` gave it."""
        with suppress(OSError):  # the error at hand matters more
            if draft != self:
                draft.location.remove()
                return
            for name in self._part_names():
                if name.startswith(f"part-{self.job}-"):
                    (self.location / name).remove()

    def seal(self, manifest: Mapping[str, Any]) -> None:
        """Marks the parts in this folder as whole."""
        if not self._part_names():
            raise InputError(f"--output: the workers do not share {self.location} with this machine.")
        (self.location / _MANIFEST).write_json({"job": self.job, **manifest})
        (self.location / _SUCCESS).write_bytes(b"")

    def take_over(self, draft: Self) -> None:
        """Puts the sealed draft in the place of the older predictions, which takes no more disk space."""
        if draft == self:
            return
        parts = draft._part_names()
        (self.location / _SUCCESS).remove()
        for name in parts:
            (draft.location / name).move_to(self.location / name)
        for name in set(self._part_names()).difference(parts):
            (self.location / name).remove()
        for name in (_MANIFEST, _SUCCESS):
            (draft.location / name).move_to(self.location / name)
        draft.location.remove()
