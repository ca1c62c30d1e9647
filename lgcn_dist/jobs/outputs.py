"""Refuses, before anything is written, the places where a command could harm a user's files.

A command writes only in a folder that it makes, finds empty or knows as ours, and never into a table.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from lgcn_dist.config import Config
from lgcn_dist.config.values import as_list
from lgcn_dist.errors import InputError
from lgcn_dist.jobs.prepare import GRAPH_NAME, graph_name, store_of
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import CLAIMS
from lgcn_dist.storage.commits import MANIFEST
from lgcn_dist.storage.ownership import some_of, strangers_in, was_claimed
from lgcn_dist.storage.sealed import Damaged, read_sealed
from lgcn_dist.tables.reach import fixed_part, refuse_writing_into

_MARKERS = ("run.json", "models.json", "tuning.json")
_STORE_FOLDERS = ("_uses", "_tables", "text-surveys")
_TABLE_SETTINGS = ("data.edges", "data.nodes", "data.graphs")
_ANY_FORMAT = 2**31
_END_OF_REPORT_TITLE = " · lgcn_dist report</title>".encode()
_REPORT_HEAD_BYTES = 1 << 14


def tables_of(config: Config) -> list[str]:
    """Returns the tables' URLs, less those that cannot be opened, which only a job that reads them minds."""
    urls = []
    for url in config.data.edges + config.data.nodes + config.data.graphs:
        with suppress(InputError):
            Location.of(url)
            urls.append(url)
    return urls


def _is_part_of_a_store(name: str) -> bool:
    return name in _STORE_FOLDERS or bool(GRAPH_NAME.fullmatch(name))


def _is_ours(folder: Location) -> bool:
    """Whether it is a run, a model folder, a search or a store of graphs, however far its job came."""
    names = folder.names()
    if any(map(_is_part_of_a_store, names)) or was_claimed(folder):
        return True
    for marker in set(_MARKERS).intersection(names):
        with suppress(Damaged):
            return read_sealed(folder / marker, dict, _ANY_FORMAT) is not None
    return False


def _require_ours(folder: Location, setting: str, noun: str, named: Sequence[Location]) -> None:
    """The folder may also hold the `named` places, which the job's own settings have put there."""

    def is_expected(name: str) -> bool:
        place = folder / name
        if name in (CLAIMS, "graphs") and (_is_ours(place) or not strangers_in(place)):
            return True
        return any(map(place.contains, named))

    # In this order, what another job writes meanwhile is never taken for a user's.
    if (strangers := strangers_in(folder, is_expected)) and not _is_ours(folder):
        raise InputError(
            f"{setting}: {folder} is not a {noun}, and a job could overwrite its {some_of(strangers)}. "
            f"Choose a new or empty folder, such as {folder / 'new'}."
        )


def check_places(config: Config, kind: str | None = None) -> None:
    """Checks the store of graphs, and `output` if the command makes that a `kind` of folder."""
    tables, store = tables_of(config), store_of(config)
    named = [store, *map(fixed_part, tables)]
    if config.output:
        named.append(output := Location.of(config.output))
        if kind:
            output.require_folder("output")
            refuse_writing_into(tables, "output", output, [output / _MARKERS[0]])
            _require_ours(output, "output", kind, named)
    setting = "data.store" if config.data.store or not config.output else "output"
    refuse_writing_into(tables, setting, store, [store / graph_name("0" * 16, 1) / MANIFEST])
    _require_ours(store, "data.store", "store of prepared graphs", named)


def _is_report(file: Location) -> bool:
    if file.fs.isdir(file.path):
        return False
    with file.open() as content:
        return _END_OF_REPORT_TITLE in content.read(_REPORT_HEAD_BYTES)


def check_report_file(file: Location, trained: Config, overrides: Mapping[str, Any]) -> None:
    """Refuses a file that is not an earlier report, or that would become part of a table."""
    if file.exists() and not _is_report(file):
        raise InputError(f"--output: {file} exists, and is not a report of lgcn_dist. Give another name.")
    given = [url for key in _TABLE_SETTINGS for url in as_list(overrides.get(key)) if isinstance(url, str)]
    refuse_writing_into(tables_of(trained) + given, "--output", file, [file])
