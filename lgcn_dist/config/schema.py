"""Every setting, with its type and default. `auto` is resolved when a run starts, and saved."""

import os
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, model_validator

MAX_PARTITIONS = 4096
MAX_LAYERS = 64
MAX_K = 128
MIN_MEMORY = 10**9
BATCH_SIZE = 512
MODEL_NAMES = ("lgcn", "gcn", "sage", "gat", "mpnn")


def _as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str | os.PathLike) else value


def _absolute(url: str) -> str:
    # Actors, and later commands on the same run, have other working folders.
    return url if "://" in url else os.path.abspath(os.path.expanduser(url))


def _split_commas(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) and "," in value else value


def _as_seconds(value: Any) -> Any:
    """A date without a zone is in UTC, as it is in a table."""
    if not re.match(r"\d{4}-\d\d-", str(value)):
        return value
    moment = datetime.fromisoformat(str(value))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _model_name(name: str) -> str:
    if name not in MODEL_NAMES and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise ValueError(f"should be {', '.join(MODEL_NAMES)}, or a PyG layer as package.module:Class")
    return name


Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Width = Annotated[int, Field(ge=1, le=16384)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Url = Annotated[
    Name,
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
    AfterValidator(_absolute),
]
Urls = Annotated[list[Url], BeforeValidator(_as_list)]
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


class Columns(Section):
    src: Name = "src"
    dst: Name = "dst"
    id: Name = "id"
    features: Names = ["features"]
    categorical: Names = []
    label: Name = "label"
    split: Name | None = "split"
    graph_id: Name = "graph_id"
    edge_features: Names = ["edge_features"]
    weight: Name | None = None
    timestamp: Name | None = None

    @model_validator(mode="after")
    def _no_leaks(self) -> Self:
        features = [name.casefold() for name in self.features]
        for role, name in (("label", self.label), ("split", self.split)):
            if name and name.casefold() in features:
                raise ValueError(f"features holds the {role} column '{name}', which would leak the answer")
        if len(set(self.features)) < len(features):
            raise ValueError("features names a column twice")
        if strays := [name for name in self.categorical if name not in self.features]:
            raise ValueError(f"categorical names {strays}, which features does not list")
        if self.src == self.dst:
            raise ValueError("src and dst name the same column")
        return self


class DataConfig(Section):
    edges: Urls = []
    nodes: Urls = []
    graphs: Urls = []
    columns: Columns = Columns()
    directed: bool = False
    repeats: Literal["merge", "sum", "keep"] = "merge"
    inductive: bool = False
    cuts: Annotated[list[Time] | None, BeforeValidator(_split_commas)] = None
    unknown_nodes: Literal["error", "drop", "add"] = "error"
    allow_incomplete: bool = False
    target: TargetKind | Auto = "auto"
    target_transform: Literal["log"] | None = None
    precision: Literal["fp32", "fp16"] = "fp32"
    partitions: Annotated[int, Field(ge=1, le=MAX_PARTITIONS)] | Auto = "auto"
    store: Url | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cuts is not None and not (len(self.cuts) == 2 and self.cuts[0] <= self.cuts[1]):
            raise ValueError("cuts takes two times in order: where validation begins, and where test begins")
        if self.cuts and not self.columns.timestamp:
            raise ValueError("cuts needs the edges' times. Name their column with data.columns.timestamp")
        if self.target_transform and self.target not in ("auto", "regression"):
            raise ValueError(f"target_transform is for regression, and target is {self.target}")
        return self


class ModelConfig(Section):
    name: Annotated[str, AfterValidator(_model_name)] = "lgcn"
    hidden_channels: Width | Auto = "auto"
    num_layers: Annotated[int, Field(ge=0, le=MAX_LAYERS)] = Field(
        default_factory=lambda set_so_far: 1 if set_so_far.get("name") == "lgcn" else 2
    )
    dropout: Rate | Auto = "auto"
    input_dropout: Rate | Auto = "auto"
    node_dropout: Rate | Auto = "auto"
    norm: Literal["auto", "none", "layer"] = "auto"
    residual: bool | Auto = "auto"
    scaling: Literal["auto", "column", "row", "none"] = "auto"
    k: Annotated[int, Field(ge=1, le=MAX_K)] = 8
    conv_channels: Width | Auto = "auto"
    num_convs: Count = 2
    embedding: Literal["linear", "gcn"] = "gcn"
    hops: Annotated[int, Field(ge=1, le=MAX_LAYERS)] | Auto = "auto"
    classifier: Literal["linear", "gcn"] = "linear"
    heads: Width = 4
    readout: Literal["mean", "sum", "max"] = "mean"
    degree_features: bool | Auto = "auto"
    node_embedding: Annotated[int, Field(ge=0, le=1024)] | Auto = "auto"

    @model_validator(mode="after")
    def _has_a_layer(self) -> Self:
        if self.name != "lgcn" and self.num_layers == 0:
            raise ValueError(f"num_layers must be at least 1 for {self.name}")
        if self.name == "gat" and self.hidden_channels != "auto" and self.hidden_channels % self.heads:
            raise ValueError(
                f"hidden_channels ({self.hidden_channels}) must be a multiple of heads ({self.heads})"
            )
        return self

    @property
    def is_custom(self) -> bool:
        return self.name not in MODEL_NAMES

    @property
    def takes_edge_features(self) -> bool:
        return self.name == "mpnn" or self.is_custom

    @property
    def depth(self) -> int:
        """The number of layers that aggregate over neighbours; while `hops` is open, the least."""
        if self.name != "lgcn":
            return self.num_layers
        hops = 1 if self.hops == "auto" else self.hops
        return self.num_layers + hops * (self.embedding == "gcn") + (self.classifier == "gcn")


class SamplerConfig(Section):
    batch_size: Count | Auto = "auto"
    unlabelled: Annotated[int, Field(ge=0, lt=2**31)] | Auto = "auto"
    max_nodes: Count | Auto | None = "auto"
    max_frontier: Count | None = None
    fanout: Annotated[Count | list[Count] | Auto | None, BeforeValidator(_split_commas)] = "auto"

    @property
    def given_batch_size(self) -> int:
        return BATCH_SIZE if self.batch_size == "auto" else self.batch_size

    @model_validator(mode="after")
    def _seeds_fit(self) -> Self:
        seeds = self.given_batch_size + (0 if self.unlabelled == "auto" else self.unlabelled)
        if isinstance(self.max_nodes, int) and self.max_nodes < seeds:
            raise ValueError(
                f"max_nodes ({self.max_nodes}) is under batch_size ({self.given_batch_size}) plus "
                "unlabelled, so the seeds do not fit. Raise sampler.max_nodes or lower sampler.batch_size"
            )
        return self


class TrainConfig(Section):
    steps: Count = 1000
    lr: Annotated[float, Field(gt=0)] | Auto = "auto"
    weight_decay: Annotated[float, Field(ge=0)] | Auto = "auto"
    consistency: Annotated[float, Field(ge=0)] | Auto = "auto"
    temperature: Annotated[float, Field(ge=0.01, le=1)] = 0.4
    averaging: Rate | Auto = "auto"
    eval_every: Count | Auto = "auto"
    checkpoint_every: Count = 100
    patience: Count | Auto | None = "auto"
    precision: Literal["fp32", "bf16"] = "fp32"
    metric: Metric = "auto"


class ClusterConfig(Section):
    address: Name | None = None
    workers: Count | Auto = "auto"
    samplers: Annotated[int, Field(ge=1, le=4096)] | Auto = "auto"
    threads: Annotated[int, Field(ge=1, le=1024)] | Auto = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    memory: ByteSize | None = None
    restarts: Annotated[int, Field(ge=0)] = 3
    min_workers: Count | None = None
    timeout: Annotated[float, Field(gt=0)] = 300

    @property
    def is_this_machine(self) -> bool:
        return self.address in (None, "local")

    @model_validator(mode="after")
    def _enough_memory(self) -> Self:
        if self.memory is not None and self.memory < MIN_MEMORY:
            raise ValueError("memory must be at least 1GB. Give it with a unit, such as 4GB")
        return self


class RetrainConfig(Section):
    tolerance: Annotated[float, Field(ge=0)] = 0.01
    min_validation: Count = 50
    keep: Annotated[int, Field(ge=2)] = 5
    warm_start: bool = True


class TuneConfig(Section):
    trials: Count = 30
    minutes: Annotated[float, Field(gt=0)] | None = None
    seeds: Count = 1
    space: Names = []


class Config(Section):
    output: Url | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    task: Task = "node"
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    sampler: SamplerConfig = SamplerConfig()
    train: TrainConfig = TrainConfig()
    cluster: ClusterConfig = ClusterConfig()
    retrain: RetrainConfig = RetrainConfig()
    tune: TuneConfig = TuneConfig()
    track: Annotated[list[Literal["tensorboard", "mlflow"]], BeforeValidator(_as_list)] = []

    @model_validator(mode="after")
    def _one_fanout_per_hop(self) -> Self:
        fanout, model = self.sampler.fanout, self.model
        may_deepen = (model.name, model.embedding, model.hops) == ("lgcn", "gcn", "auto")
        if isinstance(fanout, list) and (
            len(fanout) < model.depth if may_deepen else len(fanout) != model.depth
        ):
            raise ValueError(
                f"sampler.fanout has {len(fanout)} entries, and the model aggregates over {self.model.depth} "
                "hops. Give one entry for each hop, or a single number"
            )
        return self

    @model_validator(mode="after")
    def _suits_the_task(self) -> Self:
        data, sampler = self.data, self.sampler
        if data.graphs and self.task != "graph":
            raise ValueError("data.graphs is for task=graph. Set the task, or leave the table out")
        if data.columns.timestamp and self.task != "link":
            raise ValueError("data.columns.timestamp splits edges by time, which only task=link does")
        if self.task == "graph" and any(
            bound not in ("auto", None) for bound in (sampler.max_nodes, sampler.max_frontier, sampler.fanout)
        ):
            raise ValueError("task=graph takes each graph whole, so sampler.batch_size is its only bound")
        if (
            self.task == "link"
            and isinstance(sampler.max_nodes, int)
            and sampler.max_nodes < 3 * sampler.given_batch_size
        ):
            raise ValueError(
                f"sampler.max_nodes ({sampler.max_nodes}) must be at least three times sampler.batch_size "
                f"({sampler.given_batch_size}) for task=link: the ends of each edge, and as many negatives"
            )
        return self
