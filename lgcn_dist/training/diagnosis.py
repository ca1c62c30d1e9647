"""What a report shows of one split, gathered in one pass. It adds up over chunks and workers."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from lgcn_dist.tasks.scores import Tally

SAMPLE_SIZE = 1500

Sample = dict[str, np.ndarray]
"""Rows of `key`, `embedding` and `actual`, and for a regression `predicted`.

`actual` is a class's number, a quantity, the number of labels or, in a link task, the degree.
"""


def lowest_keys(*samples: Sample) -> Sample:
    """Keys are hashes of ids, so this sample is uniform, and the same for any number of workers."""
    parts = [sample for sample in samples if sample]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in (parts[0] if parts else ())}
    kept = np.argsort(joined["key"])[:SAMPLE_SIZE] if joined else None
    return {name: rows[kept] for name, rows in joined.items()}


@dataclass(frozen=True)
class Diagnosis:
    model: Tally
    baseline: Tally | None  # of a model that knows only how often each label occurs in training
    confusion: Counter[tuple[int, int]]  # by the numbers of the actual class and the predicted one
    sample: Sample
    candidates: int = 0  # that a link task ranks each pair among

    def __add__(self, other: "Diagnosis") -> "Diagnosis":
        return Diagnosis(
            self.model + other.model,
            self.baseline + other.baseline if self.baseline and other.baseline else None,
            self.confusion + other.confusion,
            lowest_keys(self.sample, other.sample),
            self.candidates,
        )
