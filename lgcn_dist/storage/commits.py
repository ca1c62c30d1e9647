"""Immutable groups of files, committed by a manifest that is written last."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import BaseModel

from lgcn_dist.progress import log
from lgcn_dist.storage.checksums import checksum, file_checksum
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.location import Location
from lgcn_dist.storage.sealed import Damaged, read_sealed, sealed

MANIFEST = "manifest.json"
_ENTRY_NAME = re.compile(r"\d{6}-\d{6}")


class _Listing(BaseModel):
    """An entry's manifest: the checksums of its files, by name."""

    checksums: dict[str, str]
    large: dict[str, str]


@dataclass(frozen=True)
class StoredFile:
    """A file that is too large to pass through the driver's memory."""

    location: Location = field(compare=False)
    checksum: str


@dataclass(frozen=True)
class Entry:
    location: Location
    files: dict[str, bytes]
    large: dict[str, StoredFile]


@dataclass(frozen=True)
class Series:
    """Numbered commits in one folder, of which the newest intact one counts.

    Names begin with the writer's claim number, so whatever a writer commits after it lost its claim
    ranks below the work of its successor.
    """

    folder: Location
    format_version: int
    way_on: str = "Restore it from a copy."  # the advice for a damaged file

    def commit(
        self, files: Mapping[str, bytes], claim: Claim, keep: int, large: Mapping[str, StoredFile] = {}
    ) -> Entry:
        """`large` files are copied, from the same file system."""
        names = self._names()
        count = int(names[-1].split("-")[1]) + 1 if names else 1
        entry = self.folder / f"{claim.number:06d}-{count:06d}"
        try:
            for name, content in files.items():
                (entry / name).write_bytes(content)
            for name, file in large.items():
                (entry / name).copy_from(file.location)
        except OSError:
            with suppress(OSError):
                entry.remove()  # which gives a full disk its space back
            raise
        claim.verify()
        checksums = {name: checksum(content) for name, content in files.items()}
        of_large = {name: file.checksum for name, file in large.items()}
        listing = _Listing(checksums=checksums, large=of_large)
        (entry / MANIFEST).write_bytes(sealed(listing, self.format_version))

        older = [name for name in names if name < entry.name]
        committed = [name for name in reversed(older) if (self.folder / name / MANIFEST).exists()]
        for name in set(older) - set(committed[: keep - 1]):
            (self.folder / name / MANIFEST).remove()
            (self.folder / name).remove()
        copies = {name: StoredFile(entry / name, its) for name, its in of_large.items()}
        return Entry(entry, dict(files), copies)

    def latest(self, only: str | None = None, *, skip_damaged: bool = True) -> Entry | None:
        """Returns the newest intact entry. With `only`, no other file of an entry is read or checked."""
        while True:
            names = self._names()
            for name in reversed(names):
                try:
                    if entry := self._read(self.folder / name, only):
                        return entry
                except Damaged as error:
                    if not (self.folder / name / MANIFEST).exists():
                        continue  # it was pruned while it was being read
                    if not skip_damaged:
                        raise
                    log.warning("%s", error)
            # A writer may have committed, and pruned what was listed.
            if self._names() == names:
                return None

    def _names(self) -> list[str]:
        return [name for name in self.folder.names() if _ENTRY_NAME.fullmatch(name)]

    def _read(self, location: Location, only: str | None) -> Entry | None:
        """Returns None for an entry that was never committed."""
        if (listing := read_sealed(location / MANIFEST, _Listing, self.format_version, self.way_on)) is None:
            return None
        small, large = (
            ({only: listing.checksums.get(only, "")}, {}) if only else (listing.checksums, listing.large)
        )
        files = {}
        for name, expected in (small | large).items():
            with suppress(FileNotFoundError):
                if name in small:
                    files[name] = (location / name).read_bytes()
                if (checksum(files[name]) if name in small else file_checksum(location / name)) == expected:
                    continue
            raise Damaged(
                f"{location / name} is missing, or does not match {location / MANIFEST}. {self.way_on}"
            )
        return Entry(location, files, {name: StoredFile(location / name, its) for name, its in large.items()})
