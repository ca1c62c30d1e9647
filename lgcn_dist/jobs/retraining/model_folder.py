"""The files of a model folder.

A create-only record commits each change. Versions, candidates and examples are in folders whose names
begin with the number of the record that their writer had read. Once a later record exists, such a folder
is either in use by that record or never will be, so pruning cannot take anything from a round to come.
"""

import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from lgcn_dist.errors import InputError, LgcnError, TryLater
from lgcn_dist.jobs.retraining.records import FORMAT, Record, State, Version
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import CLAIMS, Claim
from lgcn_dist.storage.commits import MANIFEST, read_manifest
from lgcn_dist.training.checkpoints import SavedModel

_RUN_RECORD = "run.json"
_RECORD_NAME = re.compile(r"\d{6,}\.json")
_WORK_NAME = re.compile(r"(\d{6,})-\w+")


class Head(NamedTuple):
    """The folder as it was when read."""

    number: int  # of the highest whole record
    next_number: int  # a killed writer may have left a torn record in between
    state: State

    def name_for(self, what: str) -> str:
        return f"{self.number:06d}-{what}"


@dataclass(frozen=True)
class StoredVersion:
    info: Version
    model: SavedModel
    baseline: SavedModel


class ModelFolder:
    def __init__(self, url: str) -> None:
        self.url, self.location = url, Location.of(url)
        self._marker, self._records = self.location / "models.json", self.location / "records"
        self._versions, self._candidates = self.location / "versions", self.location / "candidates"
        self.seen = self.location / "seen"

    @property
    def parts(self) -> list[Location]:
        return [self._records, self._versions, self._candidates, self.seen]

    def exists(self) -> bool:
        return read_manifest(self._marker, FORMAT) is not None

    def create(self) -> None:
        self.location.require_folder("output")
        present = set(self.location.names())
        if self.exists():
            return
        taken = {_RUN_RECORD, "status.json", self._marker.name, CLAIMS, *(part.name for part in self.parts)}
        if clashes := present & taken:
            raise InputError(
                f"output: {self.location} is not a model folder, and holds {', '.join(sorted(clashes))}. "
                "Give retrain a folder of its own."
            )
        self._marker.write_json({"format": FORMAT})

    def _record_numbers(self) -> list[int]:
        names = filter(_RECORD_NAME.fullmatch, self._records.names())
        return sorted(int(name.removesuffix(".json")) for name in names)

    def _record_file(self, number: int) -> Location:
        return self._records / f"{number:06d}.json"

    def _record(self, number: int) -> Record | None:
        stored = read_manifest(self._record_file(number), FORMAT)
        return Record.model_validate(stored) if stored else None

    def history(self) -> list[Record]:
        return list(filter(None, map(self._record, self._record_numbers())))

    def head(self) -> Head:
        numbers = self._record_numbers()
        next_number = max(numbers, default=0) + 1
        for number in reversed(numbers):
            if record := self._record(number):
                return Head(number, next_number, record.state)
        return Head(0, next_number, State())

    def commit(self, record: Record, head: Head, claim: Claim) -> None:
        """Fails if anyone has committed since `head` was read."""
        claim.verify()
        place = self._record_file(head.next_number)
        if not place.create(record.model_dump_json(indent=1).encode() + b"\n"):
            raise TryLater(f"Another run has changed {self.location}.")
        if place.is_local:  # it must outlast a power cut, since pruning follows
            with place.open() as file:
                os.fsync(file.fileno())

    def candidate_url(self, head: Head, key: str) -> str:
        return f"{self.url.rstrip('/')}/{self._candidates.name}/{head.name_for(key)}"

    def version_url(self, name: str) -> str:
        return f"{self.url.rstrip('/')}/{self._versions.name}/{name}"

    def write_version(self, name: str, version: StoredVersion, claim: Claim) -> None:
        folder = self._versions / name
        version.model.commit(folder / "model", claim)
        if version.info.baseline.version != version.info.number:
            version.baseline.commit(folder / "baseline", claim)
        (folder / MANIFEST).write_json(version.info.model_dump(mode="json"))

    def info(self, name: str) -> Version | None:
        stored = read_manifest(self._versions / name / MANIFEST, FORMAT)
        return Version.model_validate(stored) if stored else None

    def read_version(self, name: str) -> StoredVersion:
        info, folder = self.info(name), self._versions / name
        model = SavedModel.latest(folder / "model")
        has_baseline = info and info.baseline.version != info.number
        baseline = SavedModel.latest(folder / "baseline") if has_baseline else model
        if info is None or model is None or baseline is None:
            raise LgcnError(
                f"{folder} is damaged. Restore it from a copy, or use `rollback` if it is current."
            )
        return StoredVersion(info, model, baseline)

    def current(self) -> StoredVersion | None:
        """Needs no claim. All but learned node vectors is read at once, so pruning cannot take it."""
        while (head := self.head()).state.kept:
            try:
                return self.read_version(head.state.kept[max(head.state.kept)])
            except (LgcnError, FileNotFoundError):
                if self.head().number == head.number:
                    raise
        return None

    def prune(self, head: Head, claim: Claim, candidate_key: str | None) -> None:
        """Removes all that `head` does not use, but for the candidate of that key."""
        kept = set(head.state.kept.values())
        versions = filter(None, map(self.info, kept))
        seen = {file.partition("/")[0] for info in versions for file in info.seen + info.baseline.seen}
        candidates = {head.name_for(candidate_key)} if candidate_key else set()
        # A run's record is removed first, so a candidate that a kill left half-removed is never resumed.
        candidates = {name for name in candidates if (self._candidates / name / _RUN_RECORD).exists()}
        unused = [
            part / name
            for part, used in ((self._versions, kept), (self.seen, seen), (self._candidates, candidates))
            for name in part.names()
            if name not in used
            and (match := _WORK_NAME.fullmatch(name))
            # What was written since the last record may yet be committed, by a writer that was only paused.
            and (int(match[1]) < head.number or part is self._candidates)
        ]
        # Checked after listing, so that nothing of a successor's is on the list.
        claim.verify()
        for folder in unused:
            (folder / _RUN_RECORD).remove()
            folder.remove()
