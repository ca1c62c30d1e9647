"""The files behind a path, folder, glob or list, and the names of their columns."""

import glob
import posixpath
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import unquote

from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_TRANSACTION_LOGS = ("_delta_log", ".hoodie")


def is_data(name: str) -> bool:
    """As for Spark, names that begin with `_` or `.` are bookkeeping."""
    return not name.startswith(("_", ".")) and not name.endswith("_$folder$")


def _check_folder(folder: Location, inside: set[str], setting: str, allow_incomplete: bool) -> None:
    if "_temporary" in inside and not allow_incomplete:
        raise InputError(
            f"{setting}: {folder} holds a _temporary folder, so its export has not finished. "
            "Wait for it, or set data.allow_incomplete=true."
        )
    if inside.intersection(_TRANSACTION_LOGS):
        raise InputError(
            f"{setting}: {folder} is a Delta or Hudi table, whose files include deleted rows. "
            "Export it as plain Parquet."
        )


def _files_under(folder: Location, setting: str, allow_incomplete: bool) -> Iterator[Location]:
    names = set(folder.names())
    _check_folder(folder, names, setting, allow_incomplete)
    for entry in folder.fs.ls(folder.path, detail=True):
        child = Location(folder.fs, entry["name"].rstrip("/"))
        if child.name not in names or child.path == folder.path or not is_data(child.name):
            continue
        if entry["type"] == "directory" or (entry.get("islink") and folder.fs.isdir(child.path)):
            yield from _files_under(child, setting, allow_incomplete)
        else:
            yield child


def _matches(source: Location, setting: str, allow_incomplete: bool) -> Iterator[Location]:
    if source.exists() or not glob.has_magic(source.path):
        paths = [source.path] if source.exists() else []
    else:
        fixed = source.path[: min(source.path.find(mark) for mark in "*?[" if mark in source.path)]
        root = Location(source.fs, fixed.rpartition("/")[0])
        found = source.fs.glob(source.path)
        paths = [path for path in found if all(map(is_data, path[len(root.path) :].split("/")))]
        for parent in sorted({root.path, *map(posixpath.dirname, paths)}):
            folder = Location(source.fs, parent)
            _check_folder(folder, set(folder.names()), setting, allow_incomplete)
    for path in paths:
        match = Location(source.fs, path)
        yield from _files_under(match, setting, allow_incomplete) if source.fs.isdir(path) else [match]


def find_files(urls: Sequence[str], setting: str, allow_incomplete: bool) -> list[Location]:
    if not urls:
        raise InputError(f"{setting} is not set. Give it a Parquet or CSV file, a folder or a glob.")
    files: dict[str, Location] = {}
    for url in urls:
        source = Location.of(url)
        found = {str(file): file for file in _matches(source, setting, allow_incomplete)}
        if not found:
            hint = "Write several paths as [a,b]." if "," in url else "Give a file, folder or glob."
            raise InputError(f"{setting}: no files at {source}. {hint}")
        files.update(found)
    return [files[name] for name in sorted(files)]


def name_and_compression(location: Location) -> tuple[str, str | None]:
    name = posixpath.basename(str(location)).lower()  # without a signed URL's query
    stem, suffix = posixpath.splitext(name)
    return (stem, _COMPRESSIONS[suffix]) if suffix in _COMPRESSIONS else (name, None)


def refuse_repeated_names(file: Location, names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{file} has two columns named '{twice[0]}'. Rename or drop one.")


def spelling_of(name: str, present: Collection[str], table: object) -> str | None:
    """A table's spelling of a column's name, which matches in any letter case."""
    if name in present:
        return name
    alike = [own for own in present if own.strip().casefold() == name.casefold()]
    if len(alike) > 1:
        raise InputError(f"{table}: '{name}' could be any of {alike}. Name one in data.columns.")
    return alike[0] if alike else None


def folder_values(file: Location) -> dict[str, str | None]:
    """The columns that `key=value` folders stand for."""
    pairs = (folder.split("=", 1) for folder in file.path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value in (_NULL_FOLDER, "") else unquote(value) for key, value in pairs}
