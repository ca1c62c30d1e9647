"""Whether an export is whole, judged against the ones before it, and how old it is."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from lgcn_dist.errors import InputError
from lgcn_dist.jobs.retraining.records import InputState, TableState, now
from lgcn_dist.storage import Location
from lgcn_dist.tables.discovery import find_files
from lgcn_dist.tables.inputs import Inputs
from lgcn_dist.tables.table import Table

_LEAST_SHARE_OF_ROWS = 0.8
_LEAST_SHARE_OF_EDGES = 0.99  # of the distinct ones, where many rows are gone
_OVERRIDE = "Wait for the export to finish, or set data.allow_incomplete=true."


def _root(url: str) -> Location:
    """The folder that a URL names, or the one around its file or pattern."""
    source = Location.of(url)
    if source.fs.isdir(source.path):
        return source
    fixed = source.path if source.exists() else re.split(r"[*?\[]", source.path)[0]
    return Location(source.fs, fixed).parent


def _has_success(table: Table) -> bool:
    """Whether every file has a _SUCCESS beside it, or further up within the table."""
    roots = list(map(_root, table.urls))

    def is_marked(folder: Location) -> bool:
        if (folder / "_SUCCESS").exists():
            return True
        above = folder.parent
        return above != folder and any(root.contains(above) for root in roots) and is_marked(above)

    return all(map(is_marked, {file.parent for file in table.locations}))


def _modified(file: Location) -> datetime | None:
    try:
        return file.fs.modified(file.path).astimezone()
    except NotImplementedError:
        return None


def describe_input(inputs: Inputs) -> InputState:
    fingerprint = inputs.fingerprint
    inputs.check_unchanged()
    with ThreadPoolExecutor(8) as pool:
        files = (file for table in inputs.tables for file in table.locations)
        newest = max(filter(None, pool.map(_modified, files)), default=None)
    states = {
        table.setting: TableState(rows=table.rows, has_success=_has_success(table)) for table in inputs.tables
    }
    age = round(max(0.0, (now() - newest).total_seconds()), 1) if newest else None
    return InputState(fingerprint=fingerprint, age=age, tables=states)


def check_complete(today: InputState, last: InputState, of_current: InputState) -> None:
    """Refuses a table that lost its _SUCCESS, or many rows. Call it again once the edges are counted."""
    for setting, table in today.tables.items():
        if (before := last.tables.get(setting)) is None:
            continue
        if before.has_success and not table.has_success:
            raise InputError(f"{setting} had a _SUCCESS file in the last round, and has none. {_OVERRIDE}")
        # An export with every row twice must not make the next one look short, promoted or not.
        shorter = min(before, of_current.tables.get(setting, before), key=lambda state: state.rows)
        distinct = table.rows if table.distinct is None else table.distinct
        lost_only_repeats = shorter.distinct and distinct >= _LEAST_SHARE_OF_EDGES * shorter.distinct
        if table.rows < _LEAST_SHARE_OF_ROWS * shorter.rows and not lost_only_repeats:
            raise InputError(f"{setting} shrank from {shorter.rows:,} rows to {table.rows:,}. {_OVERRIDE}")


def check_stood_still(inputs: Inputs) -> None:
    """Notices files that were added since `inputs` listed them, as well as those that changed."""
    inputs.check_unchanged()
    for table in inputs.tables:
        if table.locations != find_files(table.urls, table.setting, inputs.data.allow_incomplete):
            raise InputError(
                f"{table.setting} gained files while it was being read. Run again when it is complete."
            )
