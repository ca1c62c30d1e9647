"""Bad rows: found batch by batch, added up over a pass, and reported once."""

from collections.abc import Iterable
from typing import TypedDict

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


def describe(values: Iterable[object]) -> list[str]:
    texts = (repr(value.decode(errors="replace") if isinstance(value, bytes) else value) for value in values)
    return [text if len(text) <= _EXAMPLE_LENGTH else f"{text[:_EXAMPLE_LENGTH]}…" for text in texts]


class BadRows(Exception):
    """Raised for one batch. `mask` marks its bad rows, and `values` are shown as examples."""

    def __init__(self, column: str, what: str, fix: str, mask: np.ndarray, values: pa.Array | None = None):
        self.column, self.what, self.fix, self.values = column, what, fix, values
        self.rows = np.flatnonzero(mask)

    def problem(self, file: str, first_row: int) -> Problem:
        if self.values is None:
            examples = [f"row {first_row + row}" for row in self.rows[:_EXAMPLES]]
        else:
            examples = describe(self.values.take(self.rows).unique()[:_EXAMPLES].to_pylist())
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
        if first is not problem:
            first["count"] += problem["count"]
            first["examples"] = list(dict.fromkeys(first["examples"] + problem["examples"]))[:_EXAMPLES]
    return list(merged.values())


def raise_problems(problems: Iterable[Problem]) -> None:
    lines = [
        f"{p['file']}: column '{p['column']}' has {p['what']} in {p['count']:,} of the table's rows "
        f"(such as {', '.join(p['examples'])}). {p['fix']}"
        for p in merge_problems(problems)
    ]
    if lines:
        raise InputError("\n".join(lines))
