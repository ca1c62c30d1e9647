"""The kinds of value that settings take, and their limits."""

import os
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

MAX_PARTITIONS = 4096
MAX_LAYERS = 64
MAX_K = 128
MIN_MEMORY = 10**9
BATCH_SIZE = 512
MODEL_NAMES = ("lgcn", "gcn", "sage", "gat", "mpnn", "mlp")


def as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str | os.PathLike) else value


def absolute(url: str) -> str:
    # Actors, and later commands on the same run, have other working folders.
    return url if "://" in url else os.path.abspath(os.path.expanduser(url))


def split_commas(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) and "," in value else value


def _as_seconds(value: Any) -> Any:
    """A date without a zone is in UTC, as it is in a table."""
    if not re.match(r"\d{4}-\d\d-", str(value)):
        return value
    moment = datetime.fromisoformat(str(value))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def known_model(name: str) -> str:
    if name not in MODEL_NAMES and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise ValueError(f"should be {', '.join(MODEL_NAMES)}, or a PyG layer as package.module:Class")
    return name


Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Width = Annotated[int, Field(ge=1, le=16384)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(as_list)]
ColumnNames = Annotated[Names, BeforeValidator(split_commas)]  # a name with a comma goes in a list
Url = Annotated[
    Name,
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
    AfterValidator(absolute),
]
Urls = Annotated[list[Url], BeforeValidator(as_list)]
Time = Annotated[float, BeforeValidator(_as_seconds)]
Task = Literal["node", "link", "graph"]
TargetKind = Literal["classes", "multilabel", "regression"]
Metric = Literal[
    "auto", "loss", "accuracy", "macro_f1", "micro_f1", "roc_auc", "average_precision", "rmse", "mae", "r2",
    "mrr", "hits@1", "hits@10", "hits@20", "hits@50", "hits@100",
]  # fmt: skip


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
