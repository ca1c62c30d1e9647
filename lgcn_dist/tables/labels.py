"""Labels and splits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.config import DataConfig
from lgcn_dist.errors import InputError
from lgcn_dist.storage import redact
from lgcn_dist.tables.problems import listing, refuse_rows
from lgcn_dist.tables.values import read_text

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
    text = pc.utf8_lower(pc.utf8_trim_whitespace(read_text(values, column))).fill_null("")
    spelling = pc.index_in(text, pa.array(_SPELLINGS, pa.large_string()))
    refuse_rows(column, "unknown splits", "Use train, val, test or null.", spelling.is_null(), values)
    return np.array(list(_SPELLINGS.values()), np.int8)[spelling.to_numpy()]


def hashed_splits(keys: np.ndarray) -> np.ndarray:
    """80/10/10 by the id alone, so that a node keeps its side as the graph grows."""
    return _SPLIT_BY_TENTH[keys[:, 0] % 10]


def name_column(data: DataConfig, column: str) -> str:
    """How a message about a whole column of the nodes table begins."""
    return f"{listing([redact(url) for url in data.nodes], 3)}: column '{column}'"


def check_meaning(train_counts: Mapping[Any, int], data: DataConfig) -> None:
    """Refuses whole-number training labels that may not be classes."""
    if not all(type(label) is int for label in train_counts):
        return
    subject, labels = name_column(data, data.columns.label), sorted(train_counts)
    if len(labels) > 2 and labels[0] < 0 <= labels[1]:  # -1 and 1 alone are a common binary label
        odd = labels[0]
        raise InputError(
            f"{subject} has {odd} beside {labels[1]}..{labels[-1]} in {train_counts[odd]:,} training rows. "
            f"If {odd} means unknown, make it null. If it is a class, set data.target=classes."
        )
    rows = sum(train_counts.values())
    if rows >= _FEWEST_TO_JUDGE and len(train_counts) > rows / 2:
        raise InputError(
            f"{subject} has {len(labels):,} distinct numbers in {rows:,} training rows (such as "
            f"{', '.join(map(str, labels[:5]))}), which looks like a quantity. If they are classes, set "
            "data.target=classes."
        )
