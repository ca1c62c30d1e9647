"""Whether a table takes in a file, so that no job writes into its own input."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from fsspec.utils import glob_translate

from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location
from lgcn_dist.tables.discovery import find_files, is_data


def fixed_part(url: str) -> Location:
    """Returns the file or folder that a table's URL names, or the folder in which its glob begins."""
    place = source = Location.of(url)
    while glob.has_magic(place.path) and not (place.is_local and place.exists()):
        place = place.parent
    return place if place.path else source


def _spellings(url: str, root: Location, files: Sequence[Location]) -> Iterator[str]:
    """Yields the paths under which the table's search would meet the files, through any links."""
    yield from (file.path for file in files)
    if not root.is_local:
        return
    found = []
    with suppress(InputError):  # the job itself reports that
        found = [PurePosixPath(file.path) for file in find_files([url], "", allow_incomplete=True)]
    top = PurePosixPath(root.path)
    met = {top, *found, *(folder for file in found for folder in file.parents if folder.is_relative_to(top))}
    spelling_of = {PurePosixPath(os.path.realpath(path)): path for path in met}
    for real in (PurePosixPath(os.path.realpath(file.path)) for file in files):
        for place in filter(spelling_of.__contains__, (real, *real.parents)):
            yield str(spelling_of[place] / real.relative_to(place))


def takes_in(url: str, files: Sequence[Location]) -> bool:
    """Whether the table at `url` holds any of the files, or would hold it once it is written."""
    source = Location.of(url)
    if not (files := [file for file in files if file.fs.protocol == source.fs.protocol]):
        return False
    root = fixed_part(url)
    pattern = re.compile(glob_translate(source.path))
    for path in map(PurePosixPath, _spellings(url, root, files)):
        if not path.is_relative_to(root.path) or not all(map(is_data, path.relative_to(root.path).parts)):
            continue
        # A folder that a glob matches is read whole.
        if path.is_relative_to(source.path) or any(pattern.match(str(it)) for it in (path, *path.parents)):
            return True
    return False


def refuse_writing_into(
    tables: Sequence[str], setting: str, place: Location, files: Sequence[Location]
) -> None:
    """Raises InputError if one of the tables takes in one of the files that a job will write at `place`."""
    for url in tables:
        if takes_in(url, files):
            raise InputError(
                f"{setting}: {place} overlaps the table {Location.of(url)}, which writing there would spoil. "
                "Choose another folder."
            )
