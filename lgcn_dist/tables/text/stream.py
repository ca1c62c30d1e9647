"""The text of a file, and DuckDB queries over it."""

import functools
import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any

import pyarrow as pa

from lgcn_dist.errors import InputError
from lgcn_dist.storage import Location
from lgcn_dist.tables.discovery import name_and_compression

_DUCKDB_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,  # one pipe's path serves many files
    "temp_directory": "",
    "threads": 1,
}


class Unparsable(Exception):
    """Carries DuckDB's account of the text."""


def not_utf8(location: Location) -> InputError:
    return InputError(
        f"{location} is not UTF-8 text. It may be UTF-16, Latin-1, a workbook, an archive or another binary "
        "format. Save it as CSV in UTF-8, or as Parquet with a name that ends in .parquet."
    )


@contextmanager
def open_text(location: Location) -> Iterator[IO[str]]:
    """Without a byte-order mark, and with `\\n` for every kind of line end."""
    compression = name_and_compression(location)[1]
    try:
        with location.fs.open(location.path, "rt", compression=compression, encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise not_utf8(location) from None
    except PermissionError:
        raise InputError(f"No permission to read {location}.") from None
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if not compression or getattr(error, "errno", None) is not None:
            raise  # the store failed, not the file
        raise InputError(f"{location} is not a whole {compression} file ({error}). Copy it again.") from None


def _feed(descriptor: int, chunks: Iterable[str]) -> None:
    with suppress(BrokenPipeError), open(descriptor, "w", encoding="utf-8") as pipe:
        pipe.writelines(chunks)


@functools.cache
def _database(_process: int) -> Any:
    """Opening one takes far longer than reading a small file. A forked process needs its own."""
    import duckdb

    return duckdb.connect(config=_DUCKDB_SETTINGS)


def query(
    relation: Callable[[Any, str], Any], chunks: Iterable[str], batch_rows: int
) -> Iterator[pa.RecordBatch]:
    """The rows of `relation`, which takes a DuckDB connection and the path of a file that holds `chunks`.

    The file is a pipe, so DuckDB sees no URL, needs no extension, and takes no name for a pattern.
    """
    import duckdb

    source, sink = os.pipe()
    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(_feed, sink, chunks)
        try:
            with _database(os.getpid()).cursor() as connection:
                connection.execute("SET enable_progress_bar = false")
                with relation(connection, f"/dev/fd/{source}").to_arrow_reader(batch_rows) as batches:
                    yield from batches
        except (duckdb.Error, OSError) as error:
            raise Unparsable(str(error)) from None
        finally:
            os.close(source)
            feeding.result()  # to DuckDB, a failed read looks like the end of the text
