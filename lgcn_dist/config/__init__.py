"""Typed settings."""

from lgcn_dist.config.data import Columns, DataConfig, IdHash
from lgcn_dist.config.loading import Source, load_config, overrides_of
from lgcn_dist.config.schema import (
    ClusterConfig,
    Config,
    ModelConfig,
    RetrainConfig,
    SamplerConfig,
    TrainConfig,
)

__all__ = [
    "ClusterConfig",
    "Columns",
    "Config",
    "DataConfig",
    "IdHash",
    "ModelConfig",
    "RetrainConfig",
    "SamplerConfig",
    "Source",
    "TrainConfig",
    "load_config",
    "overrides_of",
]
