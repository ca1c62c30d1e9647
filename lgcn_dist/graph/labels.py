"""What a prepared graph knows of its labels."""

from pydantic import BaseModel

from lgcn_dist.config.values import TargetKind

Label = bool | int | str


class Spread(BaseModel):
    mean: float
    deviation: float


class Histogram(BaseModel):
    values: list[float] = []  # rising. Where many are distinct, their last digits are cut off
    counts: list[int] = []


class Marker(BaseModel):
    """A number such as -999, which may stand for null, and the rows that have it."""

    value: float
    train: int
    held_out: int


class LabelInfo(BaseModel):
    kind: TargetKind = "classes"
    type: str | None = None  # None without labels
    is_flags: bool = False  # each list held a 0 or 1 for each class
    has_one_each: bool = False  # each list of the training split held exactly one label
    classes: list[Label] = []
    counts: dict[str, list[int]] = {}  # by split, then by class
    gaps: dict[str, list[int]] = {}  # the same for flags that are unknown
    examples: dict[str, int] = {}  # by split: the labelled nodes or graphs, or the pairs
    # Of a quantity, in the training split:
    least: float | None = None
    spreads: dict[str, Spread] = {}  # "plain", and "log" or "log1p" where it has one
    histogram: Histogram = Histogram()
    # Of a quantity, in all splits:
    markers: list[Marker] = []
    unmarked: tuple[float, float] | None = None  # the least and the greatest of the other labels

    def present(self, split: str) -> dict[Label, int]:
        counts = self.counts.get(split, [])
        return {label: count for label, count in zip(self.classes, counts, strict=True) if count}
