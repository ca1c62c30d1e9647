"""Lets settings hold tables and PyG graphs, by writing them as Parquet where every host can read them."""

import os
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lgcn_dist.config import Columns, Config, Source, load_config, overrides_of
from lgcn_dist.config.loading import flatten
from lgcn_dist.errors import InputError
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.storage.location import Location
from lgcn_dist.storage.scratch import locked

_TABLES = ("data.nodes", "data.edges", "data.graphs")
_ABOUT_PLACES = ("output", "task", "data.")
_GROUP_BYTES = 64 << 20


def _split_off(sources: Sequence[Source]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plain settings, and what is in memory. Later sources win, as ever."""
    plain: dict[str, Any] = {}
    held: dict[str, Any] = {}
    for source in sources:
        settings = flatten(source) if isinstance(source, Mapping) else overrides_of([source])
        if not isinstance(settings.get("data"), str | os.PathLike | None):
            held = {"data": settings.pop("data")}
            plain = {key: value for key, value in plain.items() if key not in _TABLES}
        for key, value in overrides_of([settings]).items():
            is_table = key in _TABLES and not isinstance(value, str | os.PathLike | list | tuple | None)
            (plain if is_table else held).pop(key, None)
            (held if is_table else plain)[key] = value
    return plain, held


def _config_of(plain: dict[str, Any], run: str | None) -> Config:
    if run is None:
        return load_config(plain)
    from lgcn_dist.jobs.trained import open_trained

    trained = open_trained(run).record.config
    return load_config(trained.model_dump(include={"task", "data"}), {"output": run}, plain)


def _of_pyg(source: Any, plain: dict[str, Any], run: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its tables, and the settings by which they are read."""
    if "torch_geometric" not in sys.modules:
        raise InputError(
            f"data is a {type(source).__name__}. Give a PyG Data, or data={{'nodes': ..., 'edges': ...}}."
        )
    from lgcn_dist.interop.pyg_tables import PygTables
    from lgcn_dist.tables.named_columns import uses_weights

    graph = PygTables(source)
    implied = {f"data.columns.{role}": name for role, name in Columns().model_dump().items()}
    implied["data.columns.weight"] = "weight" if graph.is_weighted else None
    if run is None:
        implied["data.directed"] = not graph.is_symmetric
    else:  # the model has its direction, and what it was trained without stays unread
        trained = _config_of({}, run).data.columns.model_dump()
        implied |= {f"data.columns.{role}": name for role, name in trained.items() if not name}
    config = _config_of(implied | plain, run)
    if run is None and not uses_weights(config.model):
        implied["data.columns.weight"] = None
    tables = graph.tables(config.task, config.data.directed)
    return {f"data.{name}": table for name, table in tables.items()}, implied


def _as_parquet(source: Any, setting: str, columns: Columns) -> bytes:
    """The same bytes for the same content, however it was chunked or indexed."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from lgcn_dist.interop.frames import as_table

    id_column = {"data.nodes": columns.id, "data.graphs": columns.graph_id}.get(setting)
    table = as_table(source, setting, id_column).combine_chunks().replace_schema_metadata()
    rows = _GROUP_BYTES * len(table) // max(1, table.nbytes)
    sink = pa.BufferOutputStream()
    try:
        pq.write_table(table, sink, row_group_size=1 << min(rows.bit_length(), 20))
    except pa.ArrowException as error:
        raise InputError(f"{setting} cannot be written as Parquet: {error}") from None
    return sink.getvalue().to_pybytes()


def _write_once(file: Location, content: bytes) -> bool:
    """Ranks may come at once. On disk, a second write would look like a change to the first one's job."""
    with ExitStack() as stack:
        if file.is_local:
            os.makedirs(folder := os.path.dirname(file.path), exist_ok=True)
            stack.enter_context(locked(folder))
        if is_new := not file.exists():
            file.write_bytes(content)
        return is_new


@contextmanager
def as_files(
    sources: Sequence[Source], *, keep: bool, run: str | None, check: Callable[[Config], None]
) -> Iterator[dict[str, Any]]:
    """The settings, with a file in the graphs' store for each table in memory.

    Files to `keep` are named by their content, so that a run's config stays valid and nothing is written
    twice. `run` is the trained run whose settings and store apply. `check` may refuse the settings before
    anything is written.
    """
    plain, held = _split_off(sources)
    if not held:
        if run is None or "data.store" in plain:  # a run's own store has been checked
            check(_config_of({k: v for k, v in plain.items() if k.startswith(_ABOUT_PLACES)}, run))
        yield plain
        return
    from lgcn_dist.jobs.prepare import store_url

    if "data" in held:
        tables, implied = _of_pyg(held.pop("data"), plain, run)
        held = {key: table for key, table in tables.items() if key not in plain} | held
        plain = implied | plain
    check(config := _config_of(plain, run))
    folder = f"{store_url(config)}/_tables"
    Location.of(folder).require_folder("data.store" if config.data.store else "output")
    written = []
    try:
        for setting, source in held.items():
            content = _as_parquet(source, setting, config.data.columns)
            name = checksum(content) if keep else uuid.uuid4().hex
            plain[setting] = f"{folder}/{setting.removeprefix('data.')}-{name[:16]}.parquet"
            if _write_once(file := Location.of(plain[setting]), content):
                written.append(file)
            del content
        yield plain
    except InputError:
        keep = False  # a refused call leaves nothing behind
        raise
    finally:
        for file in () if keep else written:
            file.remove()
