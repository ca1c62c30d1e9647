"""Bad rows: found batch by batch, added up over a pass, and reported once."""

from collections.abc import Iterable, Sequence
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from lgcn_dist.errors import InputError

_EXAMPLES = 5
_EXAMPLE_LENGTH = 60


class Problem(TypedDict):
    file: str
    column: str
    what: str
    count: int
    examples: list[str]
    fix: str
    in_other_files: NotRequired[bool]


def _show(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return repr(value) if isinstance(value, str) else str(value)


def listing(names: Sequence[str], most: int = 30) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def describe(values: Iterable[object]) -> list[str]:
    texts = map(_show, values)
    return [text if len(text) <= _EXAMPLE_LENGTH else f"{text[:_EXAMPLE_LENGTH]}…" for text in texts]


def changed_meanwhile(table: object) -> InputError:
    return InputError(f"{table} changed while it was being read. Run again when it is complete.")


class BadRows(Exception):
    """Raised for one batch. `mask` marks its bad rows, and `values` are shown as examples."""

    def __init__(self, column: str, what: str, fix: str, mask: np.ndarray, values: pa.Array | None = None):
        self.column, self.what, self.fix, self.values = column, what, fix, values
        self.rows = np.flatnonzero(mask)

    def problem(self, file: str, first_row: int, ids: pa.Array | None = None, noun: str = "node") -> Problem:
        first = self.rows[:_EXAMPLES]
        if self.values is not None:
            examples = describe(self.values.take(self.rows).unique()[:_EXAMPLES].to_pylist())
        elif ids is not None:
            examples = [f"{noun} {name}" for name in describe(ids.take(first).to_pylist())]
        else:
            examples = [f"row {first_row + row}" for row in first]
        return Problem(
            file=file,
            column=self.column,
            what=self.what,
            count=len(self.rows),
            examples=examples,
            fix=self.fix,
        )


def refuse_rows(column: str, what: str, fix: str, mask: object, values: pa.Array | None = None) -> None:
    if np.any(mask := np.asarray(mask)):
        raise BadRows(column, what, fix, mask, values)


def merge_problems(problems: Iterable[Problem]) -> list[Problem]:
    merged: dict[tuple[str, str], Problem] = {}
    for problem in problems:
        first = merged.setdefault((problem["column"], problem["what"]), problem)
        if first is problem:
            continue
        first["count"] += problem["count"]
        if problem["file"] != first["file"] or problem.get("in_other_files"):
            first["in_other_files"] = True
        if problem["file"] == first["file"]:  # so that the examples can be found in the file that is named
            first["examples"] = list(dict.fromkeys(first["examples"] + problem["examples"]))[:_EXAMPLES]
    return list(merged.values())


def _message(problem: Problem) -> str:
    files = problem["file"] + (" and other files" if problem.get("in_other_files") else "")
    count, examples = problem["count"], ", ".join(problem["examples"])
    rows = f"{count:,} rows (such as {examples})" if count > 1 else f"1 row ({examples})"
    return f"{files}: column '{problem['column']}' has {problem['what']} in {rows}. {problem['fix']}"


def raise_problems(problems: Iterable[Problem]) -> None:
    if lines := list(map(_message, merge_problems(problems))):
        raise InputError("\n".join(lines))
