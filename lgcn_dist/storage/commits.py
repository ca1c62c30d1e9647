"""Immutable groups of files, committed by a manifest that is written last."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import xxhash

from lgcn_dist.errors import InputError
from lgcn_dist.progress import log
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.location import Location

MANIFEST = "manifest.json"
_ENTRY_NAME = re.compile(r"\d{6}-\d{6}")
_CHUNK_BYTES = 1 << 22


def checksum(content: bytes | str) -> str:
    return xxhash.xxh3_128_hexdigest(content.encode() if isinstance(content, str) else content)


def file_checksum(location: Location) -> str:
    digest = xxhash.xxh3_128()
    with location.open() as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def read_manifest(location: Location, format_version: int) -> dict[str, Any] | None:
    """None if nothing was committed there."""
    manifest = location.read_json()
    if not isinstance(manifest, dict) or "format" not in manifest:
        return None
    if manifest["format"] != format_version:
        raise InputError(
            f"{location} has format {manifest['format']}, and this release reads format {format_version}. "
            "Upgrade lgcn_dist."
        )
    return manifest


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
        manifest = {"format": self.format_version, "checksums": checksums, "large": of_large}
        (entry / MANIFEST).write_json(manifest)

        older = [name for name in names if name < entry.name]
        committed = [name for name in reversed(older) if (self.folder / name / MANIFEST).exists()]
        for name in set(older) - set(committed[: keep - 1]):
            (self.folder / name / MANIFEST).remove()
            (self.folder / name).remove()
        copies = {name: StoredFile(entry / name, its) for name, its in of_large.items()}
        return Entry(entry, dict(files), copies)

    def latest(self, only: str | None = None) -> Entry | None:
        """With `only`, no other file of an entry is read or checked."""
        while True:
            names = self._names()
            for name in reversed(names):
                if not (self.folder / name / MANIFEST).exists():
                    continue
                if entry := self._read(self.folder / name, only):
                    return entry
                if (self.folder / name / MANIFEST).exists():
                    log.warning("%s is damaged and is passed over", self.folder / name)
            # A writer may have committed, and pruned what was listed.
            if self._names() == names:
                return None

    def _names(self) -> list[str]:
        return [name for name in self.folder.names() if _ENTRY_NAME.fullmatch(name)]

    def _read(self, location: Location, only: str | None) -> Entry | None:
        manifest = read_manifest(location / MANIFEST, self.format_version) or {}
        expected = manifest.get("checksums", {})
        large = {name: StoredFile(location / name, its) for name, its in manifest.get("large", {}).items()}
        if only:
            expected, large = {only: expected.get(only)}, {}
        try:
            files = {file: (location / file).read_bytes() for file in expected}
            is_intact = all(file_checksum(file.location) == file.checksum for file in large.values())
        except FileNotFoundError:
            return None
        is_intact &= bool(files) and expected == {file: checksum(content) for file, content in files.items()}
        return Entry(location, files, large) if is_intact else None
