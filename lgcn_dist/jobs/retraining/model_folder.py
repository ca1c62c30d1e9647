"""The files of a model folder.

A create-only record commits each change. Versions, candidates and examples are in folders whose names
begin with the number of the record that their writer had read. Once a later record exists, such a folder
is either in use by that record or never will be, so pruning cannot take anything from a round to come.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from lgcn_dist.errors import InputError, TryLater
from lgcn_dist.jobs.retraining.records import Record, State, Version
from lgcn_dist.progress import log
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import CLAIMS, Claim
from lgcn_dist.storage.commits import MANIFEST
from lgcn_dist.storage.sealed import SEAL_START, Damaged, read_sealed, sealed
from lgcn_dist.training.checkpoints import SavedModel

FORMAT = 2
_RESTORE_RECORD = "Restore it from a copy. Deleting it undoes the round or rollback that it recorded."
_RESTORE_VERSION = (
    "Restore it from a copy. Or else use `rollback` if that version is current, and delete it if not."
)
_RUN_RECORD = "run.json"
_RECORD_NAME = re.compile(r"\d{6,}\.json")
_WORK_NAME = re.compile(r"(\d{6,})-(\d{6,}|[0-9a-f]{16})")


class _Marker(BaseModel, extra="forbid"):
    """The content of models.json. With any other field, the file is somebody else's."""

    format: int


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
        way_on = "Restore it from a copy, or from any other model folder."
        return read_sealed(self._marker, _Marker, FORMAT, way_on) is not None

    def create(self) -> None:
        self.location.require_folder("output")
        present = set(self.location.names())
        if self.exists():
            return
        taken = {
            _RUN_RECORD,
            "tuning.json",
            "status.json",
            self._marker.name,
            CLAIMS,
            *(part.name for part in self.parts),
        }
        if clashes := present & taken:
            raise InputError(
                f"output: {self.location} is not a model folder, and holds {', '.join(sorted(clashes))}. "
                "Give retrain a folder of its own."
            )
        self._marker.write_bytes(sealed({}, FORMAT))

    def _record_numbers(self) -> list[int]:
        names = filter(_RECORD_NAME.fullmatch, self._records.names())
        return sorted(int(name.removesuffix(".json")) for name in names)

    def _record_file(self, number: int) -> Location:
        return self._records / f"{number:06d}.json"

    def _record(self, number: int) -> Record | None:
        """Returns None for a record that its writer never finished. Raises Damaged for any other fault."""
        try:
            return read_sealed(self._record_file(number), Record, FORMAT, _RESTORE_RECORD)
        except Damaged:
            if self._is_torn(number):
                return None
            raise

    def _is_torn(self, number: int) -> bool:
        """Where a file cannot be created whole, a killed writer leaves a part of its record.

        Its candidate is then still there, whereas a round that committed has removed it.
        """
        file = self._record_file(number)
        if file.read_bytes().startswith(SEAL_START) or file.read_json() is not None:
            return False
        return any(name.startswith(f"{number - 1:06d}-") for name in self._candidates.names())

    def history(self) -> list[Record]:
        """Returns the records, oldest first. The folder's state needs only the newest to be intact."""
        newest, records = self.head().number, []
        for number in self._record_numbers():
            try:
                records.append(self._record(number))
            except Damaged:
                if number >= newest:
                    raise
                log.warning("%s is damaged, and is left out of the history", self._record_file(number))
        return list(filter(None, records))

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
        if not self._record_file(head.next_number).create(sealed(record, FORMAT)):
            raise TryLater(f"Another run has changed {self.location}.")

    def candidate_url(self, head: Head, key: str) -> str:
        return f"{self.url.rstrip('/')}/{self._candidates.name}/{head.name_for(key)}"

    def version_url(self, name: str) -> str:
        return f"{self.url.rstrip('/')}/{self._versions.name}/{name}"

    def write_version(self, name: str, version: StoredVersion, claim: Claim) -> None:
        folder = self._versions / name
        version.model.commit(folder / "model", claim)
        (folder / MANIFEST).write_bytes(sealed(version.info, FORMAT))

    def info(self, name: str) -> Version | None:
        return read_sealed(self._versions / name / MANIFEST, Version, FORMAT, _RESTORE_VERSION)

    def read_version(self, name: str) -> StoredVersion:
        info, folder = self.info(name), self._versions / name
        model = SavedModel.latest(folder / "model", _RESTORE_VERSION)
        if info is None or model is None:
            raise Damaged(f"{folder} is damaged. {_RESTORE_VERSION}")
        return StoredVersion(info, model)

    def current(self) -> StoredVersion | None:
        """Needs no claim. All but learned node vectors is read at once, so pruning cannot take it."""
        while (head := self.head()).state.kept:
            try:
                return self.read_version(head.state.kept[max(head.state.kept)])
            except (Damaged, FileNotFoundError):
                if self.head().number == head.number:
                    raise
        return None

    def prune(self, head: Head, claim: Claim, candidate_key: str | None) -> None:
        """Removes all that `head` does not use, but for the candidate of that key."""
        kept = set(head.state.kept.values())
        versions = filter(None, map(self.info, kept))
        seen = {file.partition("/")[0] for info in versions for file in info.seen}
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
        for number in range(head.number + 1, head.next_number):
            self._record_file(number).remove()  # it is torn, which only its candidate shows
        for folder in unused:
            (folder / _RUN_RECORD).remove()
            folder.remove()
