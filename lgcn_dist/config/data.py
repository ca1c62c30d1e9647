"""The settings that name the input tables and say how they are read."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lgcn_dist.config.values import (
    MAX_PARTITIONS,
    Auto,
    ColumnNames,
    Name,
    Section,
    TargetKind,
    Time,
    Url,
    Urls,
    as_list,
    split_commas,
)

IdHash = Literal["auto", "integers", "strings"]


def _as_texts(value: Any) -> Any:
    values = [value] if isinstance(value, int | float) else as_list(split_commas(value))
    return [str(each) for each in values] if isinstance(values, list | tuple | set) else values


class Columns(Section):
    """Names of columns. They match in any letter case."""

    src: Name = "src"
    """An edge's source."""
    dst: Name = "dst"
    """An edge's destination."""
    id: Name = "id"
    """A node's id."""
    features: ColumnNames = ["features"]
    """The nodes' feature column, or a list of them. `[]` uses none."""
    categorical: ColumnNames = []
    """Columns whose values, or lists of them, are categories. They count as features."""
    text: ColumnNames = []
    """Columns of free text, which are read as words. They count as features."""
    label: Annotated[str, BeforeValidator(lambda name: "" if name is None else name)] = "label"
    """What is predicted. For `task=link`, `null` ignores a column of this name in the edges."""
    split: Name | None = "split"
    """`null` ignores a split column."""
    graph_id: Name = "graph_id"
    """A graph's id, in the graphs and the nodes."""
    edge_features: ColumnNames = ["edge_features"]
    """Columns of the edges that `mpnn` and your own layers use. `[]` uses none."""
    weight: Name | None = None
    """The edges' weights."""
    timestamp: Name | None = None
    """For `task=link`: the edges' times."""

    @model_validator(mode="after")
    def _no_leaks(self) -> Self:
        features = [name.casefold() for name in self.features]
        features += [
            name.casefold() for name in (*self.categorical, *self.text) if name not in self.edge_features
        ]
        for role, name in (("label", self.label), ("split", self.split)):
            if name and name.casefold() in features:
                raise ValueError(f"features holds the {role} column '{name}', which would leak the answer")
        if len(set(self.features)) < len(self.features):
            raise ValueError("features names a column twice")
        if both := set(map(str.casefold, self.categorical)) & set(map(str.casefold, self.text)):
            raise ValueError(f"categorical and text both name '{min(both)}'")
        if self.src == self.dst:
            raise ValueError("src and dst name the same column")
        return self


class DataConfig(Section):
    """[Input tables](data.md) has the details."""

    edges: Urls = []
    """A file, folder, glob or list of these."""
    nodes: Urls = []
    """The same, for the nodes."""
    graphs: Urls = []
    """The same, for `task=graph`."""
    columns: Columns = Columns()
    directed: bool = False
    """Whether messages flow only from `src` to `dst`."""
    repeats: Literal["merge", "sum", "keep"] = "merge"
    """For repeats of an edge: `merge`, `sum` or `keep`."""
    inductive: bool = False
    """Hide validation and test nodes from training."""
    cuts: Annotated[list[Time] | None, BeforeValidator(split_commas)] = None
    """For a split by time: where validation begins, and where test begins."""
    unknown_nodes: Literal["error", "drop", "add"] = "error"
    """For edges to ids that are not in the nodes table: `error`, `drop` or `add`."""
    hash_ids_as: IdHash = "auto"
    """`integers` or `strings`. Training records it, so that a model [knows its nodes](data.md#ids) later."""
    allow_incomplete: bool = False
    """Read an export that looks unfinished."""
    allow_shift: bool = False
    """Accept input that differs grossly from what the model was trained on."""
    unknown_labels: Annotated[list[str], BeforeValidator(_as_texts)] = []
    """Values of the label column that mean that the label is not known, such as `-1` or `unknown`."""
    target: TargetKind | Auto = "auto"
    """`classes`, `multilabel` or `regression`, where the labels leave it unclear."""
    target_transform: Literal["log", "none"] | None = None
    """`log` regresses the logarithm, `none` the label. Unset: [long tails shrink](tasks.md#quantities)."""
    precision: Literal["fp32", "fp16"] = "fp32"
    """`fp16` halves dense features on disk."""
    partitions: Annotated[int, Field(ge=1, le=MAX_PARTITIONS)] | Auto = "auto"
    """Shards. `auto` reuses a graph that the hosts can share, or takes one for each host and 16 GiB."""
    store: Url | None = None
    """The folder for prepared graphs, which runs may share. Unset: `OUTPUT/graphs`, or else `./graphs`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cuts is not None and not (len(self.cuts) == 2 and self.cuts[0] <= self.cuts[1]):
            raise ValueError("cuts takes two times in order: where validation begins, and where test begins")
        if self.cuts and not self.columns.timestamp:
            raise ValueError("cuts needs the edges' times. Name their column with data.columns.timestamp")
        if self.target_transform and self.target not in ("auto", "regression"):
            raise ValueError(f"target_transform is for regression, and target is {self.target}")
        return self
