"""Every setting, with its type, its default and its entry in docs/settings.md."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from lgcn_dist.config.data import DataConfig
from lgcn_dist.config.values import (
    BATCH_SIZE,
    MAX_K,
    MAX_LAYERS,
    MIN_MEMORY,
    MODEL_NAMES,
    Auto,
    Count,
    Metric,
    Name,
    Names,
    Rate,
    Section,
    Task,
    Url,
    Width,
    as_list,
    known_model,
    split_commas,
)


class ModelConfig(Section):
    """[Models and sampling](models.md) has the details. [Defaults](defaults.md) says what `auto` gives."""

    name: Annotated[str, AfterValidator(known_model)] = "lgcn"
    """`lgcn`, `gcn`, `sage`, `gat`, `mpnn`, `mlp`, or a PyG layer as `package.module:Class`."""
    hidden_channels: Width | Auto = "auto"
    """The width of LGCN's embedding, or of the hidden layers."""
    num_layers: Annotated[int, Field(ge=0, le=MAX_LAYERS)] = Field(
        default_factory=lambda set_so_far: 1 if set_so_far.get("name") == "lgcn" else 2
    )
    """LGCLs for `lgcn`. For other models their layers, 2 by default. At most 64."""
    dropout: Rate | Auto = "auto"
    """On hidden layers."""
    grid_dropout: Rate | Auto = "auto"
    """Before each convolution of an LGCL."""
    input_dropout: Rate | Auto = "auto"
    """On single features."""
    node_dropout: Rate | Auto = "auto"
    """On all features of a node at once."""
    norm: Literal["auto", "none", "layer"] = "auto"
    """`layer` puts a LayerNorm after each hidden layer and LGCL; or `none`."""
    residual: bool | Auto = "auto"
    """Add each layer's input to its output; in LGCN, those of the embedding."""
    scaling: Literal["auto", "robust", "column", "row", "none"] = "auto"
    """How features are scaled: `robust`, `column`, `row` or `none`."""
    k: Annotated[int, Field(ge=1, le=MAX_K)] | Auto = "auto"
    """The values that an LGCL selects; at most 128."""
    conv_channels: Width | Auto = "auto"
    """The channels that each LGCL adds."""
    num_convs: Count = 2
    """The convolutions in an LGCL."""
    embedding: Literal["auto", "linear", "gcn", "smoothed"] = "auto"
    """LGCN's first stage: `gcn`, `smoothed` or `linear`."""
    hops: Annotated[int, Field(ge=1, le=MAX_LAYERS)] | Auto = "auto"
    """How far LGCN's `gcn` or `smoothed` embedding reaches."""
    classifier: Literal["linear", "gcn"] = "linear"
    """LGCN's last stage: `linear` or `gcn`."""
    heads: Width = 4
    """GAT's attention heads."""
    readout: Literal["mean", "sum", "max"] = "mean"
    """For `task=graph`: `mean`, `sum` or `max`."""
    degree_features: bool | Auto = "auto"
    """Add two features made from the degree."""
    node_embedding: Annotated[int, Field(ge=0, le=1024)] | Auto = "auto"
    """The width of a learned vector for each node, or 0."""
    linear_path: bool | Auto = "auto"
    """For `task=node`: [blend](defaults.md#the-linear-path) the network with a linear baseline."""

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
        if self.name == "mlp":
            return 0
        if self.name != "lgcn":
            return self.num_layers
        hops = 1 if self.hops == "auto" else self.hops
        return self.num_layers + hops * (self.embedding != "linear") + (self.classifier == "gcn")


class SamplerConfig(Section):
    """Each bound is for one worker and one step."""

    batch_size: Count | Auto = "auto"
    """The most nodes, pairs or graphs. An epoch is cut into steps of equal size."""
    unlabelled: Annotated[int, Field(ge=0, lt=2**31)] | Auto = "auto"
    """Further seeds, drawn from all nodes, for `train.consistency`."""
    max_nodes: Count | Auto | None = "auto"
    """The most nodes in a sub-graph."""
    max_frontier: Count | None = None
    """The most nodes added at one hop."""
    fanout: Annotated[Count | list[Count] | Auto | None, BeforeValidator(split_commas)] = "auto"
    """The most neighbours drawn for one node: a number, or one for each hop from the seeds."""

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
    """Intervals are in steps."""

    steps: Count | Auto = "auto"
    """The most steps. `auto` goes on [while validation improves](defaults.md#the-length-of-training)."""
    lr: Annotated[float, Field(gt=0)] | Auto = "auto"
    """Adam's learning rate."""
    lr_decay: Annotated[float, Field(gt=0, le=1)] | Auto = "auto"
    """What the learning rate is multiplied by whenever validation stalls. 1 keeps it constant."""
    weight_decay: Annotated[float, Field(ge=0)] | Auto = "auto"
    """The L2 penalty."""
    consistency: Annotated[float, Field(ge=0)] | Auto = "auto"
    """The weight of the [consistency loss](models.md#training-methods), for classes of nodes."""
    temperature: Annotated[float, Field(ge=0.01, le=1)] = 0.3
    """The lower, the more confident the guesses that the consistency loss aims at."""
    averaging: Rate | Auto = "auto"
    """The decay of a moving average of the weights, which is what gets scored and saved; or 0."""
    eval_every: Count | Auto = "auto"
    """Steps between validations."""
    checkpoint_every: Count = 100
    """Steps between checkpoints."""
    patience: Count | Auto | None = "auto"
    """Stop after so many steps without a better model. `null` never does."""
    precision: Literal["fp32", "bf16"] = "fp32"
    """`bf16` runs training's matrix products in bfloat16. Evaluation is always fp32."""
    metric: Metric = "auto"
    """What picks the best model: any [score of the task](tasks.md#scores)."""


class ClusterConfig(Section):
    """[Clusters](clusters.md) and [Recovery](recovery.md) have the details."""

    address: Name | None = None
    """Unset: this machine. `local`: an embedded Ray. `auto` or `HOST:PORT`: that Ray cluster."""
    workers: Count | Auto = "auto"
    """DDP workers. `auto` is one for each GPU, or else for each host."""
    samplers: Annotated[int, Field(ge=0, le=4096)] | Auto = "auto"
    """Samplers in all, or 0 for workers to sample. `auto` is up to four for each worker, by its cores."""
    threads: Annotated[int, Field(ge=1, le=1024)] | Auto = "auto"
    """Of each worker. `auto` is its share of the cores, up to 16. Training leaves a quarter to sampling."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`cpu` or `cuda`. `auto` takes GPUs if there are any."""
    memory: ByteSize | None = None
    """The [budget](sizing.md) for each machine, such as `4GB`. Unset: 80% of what is free."""
    restarts: Annotated[int, Field(ge=0)] = 3
    """How often in a row a job starts again after a fault without getting any further."""
    min_workers: Count | None = None
    """Go on with as few as this many workers when hosts are lost. Unset: wait for all."""
    timeout: Annotated[float, Field(gt=0)] = 300
    """Seconds without a sign of life after which a process counts as hung."""

    @property
    def is_this_machine(self) -> bool:
        return self.address in (None, "local")

    @model_validator(mode="after")
    def _enough_memory(self) -> Self:
        if self.memory is not None and self.memory < MIN_MEMORY:
            raise ValueError("memory must be at least 1GB. Give it with a unit, such as 4GB")
        return self


class RetrainConfig(Section):
    """[Retraining](retraining.md) has the details."""

    tolerance: Annotated[float, Field(ge=0)] = 0.01
    """How far a candidate may fall [behind the current version](retraining.md); a share, for errors."""
    min_validation: Count = 50
    """The fewest validation examples on which the gate decides."""
    keep: Annotated[int, Field(ge=2)] = 5
    """The versions that a model folder keeps."""
    warm_start: bool = True
    """Start from the current model's weights."""


class TuneConfig(Section):
    """[Tuning](tuning.md) has the details."""

    trials: Count = 30
    """The most trials."""
    minutes: Annotated[float, Field(gt=0)] | None = None
    """Start no trial once the trials have taken so long in all."""
    seeds: Count = 1
    """The runs whose mean scores a trial."""
    space: Names = []
    """What to search, as `[train.lr=0.001..0.1,model.k=4|8]`. Unset, or an entry `auto`: the default one."""


class Config(Section):
    """Settings are the defaults, then a YAML file, then dotted overrides."""

    output: Url | None = None
    """The run folder, or the model folder of `retrain`."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The one seed behind weights, batches and dropout."""
    task: Task = "node"
    """What is predicted: `node`, `link` or `graph`. See [Tasks](tasks.md)."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    sampler: SamplerConfig = SamplerConfig()
    train: TrainConfig = TrainConfig()
    cluster: ClusterConfig = ClusterConfig()
    retrain: RetrainConfig = RetrainConfig()
    tune: TuneConfig = TuneConfig()
    track: Annotated[list[Literal["tensorboard", "mlflow"]], BeforeValidator(as_list)] = []
    """`tensorboard`, `mlflow` or a list of both."""

    @model_validator(mode="after")
    def _one_fanout_per_hop(self) -> Self:
        fanout, model = self.sampler.fanout, self.model
        may_deepen = (model.name, model.hops) == ("lgcn", "auto") and model.embedding != "linear"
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
