"""Labels and splits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.errors import InputError
from lgcn_dist.tables.problems import refuse_rows

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
NO_SPLIT = -1
MAX_CLASSES = 10_000
LABEL_FIX = "Labels must be classes: strings, booleans or whole numbers."

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
    "": NO_SPLIT,
}
_SPLIT_BY_TENTH = np.array([TRAIN] * 8 + [VAL, TEST], np.int8)
_FEWEST_TO_JUDGE = 20


def read_splits(values: pa.Array, column: str) -> np.ndarray:
    text = pc.utf8_lower(pc.utf8_trim_whitespace(values.cast(pa.large_string()))).fill_null("")
    spelling = pc.index_in(text, pa.array(_SPELLINGS, pa.large_string()))
    refuse_rows(column, "unknown splits", "Use train, val, test or null.", spelling.is_null(), values)
    return np.array(list(_SPELLINGS.values()), np.int8)[spelling.to_numpy()]


def hashed_splits(keys: np.ndarray) -> np.ndarray:
    """80/10/10 by the id alone, so that a node keeps its side as the graph grows."""
    return _SPLIT_BY_TENTH[keys[:, 0] % 10]


def check_meaning(train_counts: Mapping[Any, int], column: str) -> None:
    """Refuses whole-number training labels that may not be classes."""
    if not all(type(label) is int for label in train_counts):
        return
    if {-1, 0} <= train_counts.keys() and min(train_counts) == -1 and max(train_counts) > 0:
        raise InputError(
            f"Column '{column}' has -1 beside 0..{max(train_counts)} in {train_counts[-1]:,} training rows. "
            "If -1 means unknown, make it null. If it is a class, set data.target=classes."
        )
    rows = sum(train_counts.values())
    if rows >= _FEWEST_TO_JUDGE and len(train_counts) > rows / 2:
        raise InputError(
            f"Column '{column}' has {len(train_counts):,} distinct numbers in {rows:,} training rows (such "
            f"as {sorted(train_counts)[:5]}), which looks like a quantity. If they are classes, set "
            "data.target=classes."
        )
