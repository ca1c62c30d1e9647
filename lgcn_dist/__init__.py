"""Distributed training of graph neural networks on large graphs stored as Parquet.

Each function does what the command of the same name does. Settings are given as on the command line
(the path of a YAML file, then `key=value` strings), as mappings, or as keywords:

    lgcn_dist.train("examples/cora.yaml", "model.name=gcn", output="runs/gcn", train={"steps": 200})

Tables may also be pyarrow tables or pandas frames, and `data` may be a PyG `Data`.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from lgcn_dist import progress as _progress  # noqa: F401 (sets up the logger before users adjust it)
from lgcn_dist.errors import InputError, LgcnError, TryLater

# Jobs are imported when called, so that importing the package and `--help` are quick.
if TYPE_CHECKING:
    from lgcn_dist.config import Config, Source
    from lgcn_dist.interop.loader import SubgraphLoader
    from lgcn_dist.interop.trained_model import TrainedModel
    from lgcn_dist.jobs.dataset import DatasetResult
    from lgcn_dist.jobs.demo import DemoResult
    from lgcn_dist.jobs.evaluate import EvaluateResult
    from lgcn_dist.jobs.inspect import InspectResult
    from lgcn_dist.jobs.predict import PredictResult
    from lgcn_dist.jobs.prepare import PrepareResult
    from lgcn_dist.jobs.report import ReportResult
    from lgcn_dist.jobs.retraining.retrain import RetrainResult
    from lgcn_dist.jobs.retraining.rollback import RollbackResult
    from lgcn_dist.jobs.run_folder import TrainResult
    from lgcn_dist.jobs.tuning.tune import TuneResult

__all__ = [
    "DatasetResult",
    "DemoResult",
    "EvaluateResult",
    "InputError",
    "InspectResult",
    "LgcnError",
    "PredictResult",
    "PrepareResult",
    "ReportResult",
    "RetrainResult",
    "RollbackResult",
    "SubgraphLoader",
    "TrainResult",
    "TrainedModel",
    "TryLater",
    "TuneResult",
    "dataset",
    "demo",
    "evaluate",
    "inspect",
    "load_model",
    "loader",
    "predict",
    "prepare",
    "report",
    "retrain",
    "rollback",
    "train",
    "tune",
]

_Path = str | os.PathLike[str]
_MODULE_OF_TYPE = {
    "DatasetResult": "jobs.dataset",
    "DemoResult": "jobs.demo",
    "EvaluateResult": "jobs.evaluate",
    "InspectResult": "jobs.inspect",
    "PredictResult": "jobs.predict",
    "PrepareResult": "jobs.prepare",
    "ReportResult": "jobs.report",
    "RetrainResult": "jobs.retraining.retrain",
    "RollbackResult": "jobs.retraining.rollback",
    "SubgraphLoader": "interop.loader",
    "TrainResult": "jobs.run_folder",
    "TrainedModel": "interop.trained_model",
    "TuneResult": "jobs.tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("lgcn_dist.nn")
    if name in _MODULE_OF_TYPE:
        return getattr(importlib.import_module(f"lgcn_dist.{_MODULE_OF_TYPE[name]}"), name)
    raise AttributeError(f"module 'lgcn_dist' has no attribute '{name}'")


def _settings(
    *sources: Source, keep: bool = False, run: _Path | None = None, kind: str | None = None
) -> AbstractContextManager[dict[str, Any]]:
    """`kind` is what the command makes of `output`, if it writes more than graphs there."""
    from lgcn_dist.interop.in_memory import as_files
    from lgcn_dist.jobs.outputs import check_places

    url = None if run is None else os.fspath(run)
    return as_files(sources, keep=keep, run=url, check=lambda config: check_places(config, kind))


@contextmanager
def _config(
    *sources: Source, keep: bool = False, reports: bool = False, kind: str | None = None
) -> Iterator[Config]:
    from lgcn_dist.config import load_config
    from lgcn_dist.jobs.refused_settings import reporting_bad_settings

    with ExitStack() as stack:
        with reporting_bad_settings(sources if reports else ()):
            config = load_config(stack.enter_context(_settings(*sources, keep=keep, kind=kind)))
        yield config


def demo(output: _Path = "runs/demo") -> DemoResult:
    """Generates a graph, then trains and predicts with two workers on an embedded Ray."""
    from lgcn_dist.jobs import demo

    return demo.demo(os.fspath(output))


def dataset(name: str, folder: _Path, *, raw: str | None = None, **sizes: int) -> DatasetResult:
    """Writes a data set as Parquet. `synthetic` takes nodes, edges, features, classes and seed."""
    from lgcn_dist.jobs import dataset

    return dataset.dataset(name, os.fspath(folder), raw, **sizes)


def prepare(*sources: Source, **settings: Any) -> PrepareResult:
    """Builds the partitioned graph, unless the same input is already prepared."""
    with _config(*sources, settings, keep=True) as config:
        from lgcn_dist.jobs import prepare

        return prepare.prepare(config)


def inspect(*sources: Source, **settings: Any) -> InspectResult:
    """Describes the graph and what is wrong with it."""
    with _config(*sources, settings) as config:
        from lgcn_dist.jobs import inspect

        return inspect.inspect(config)


def train(*sources: Source, **settings: Any) -> TrainResult:
    """Prepares if needed, trains and evaluates. Goes on with the run that `output` holds, if any."""
    with _config(*sources, settings, keep=True, reports=True, kind="run folder") as config:
        from lgcn_dist.jobs import train

        return train.train(config)


def tune(*sources: Source, **settings: Any) -> TuneResult:
    """Searches settings on validation, and writes the best as `best.yaml` in `output`."""
    with _config(*sources, settings, keep=True, kind="search") as config:
        from lgcn_dist.jobs.tuning import tune

        return tune.tune(config)


def retrain(*sources: Source, **settings: Any) -> RetrainResult:
    """One round of scheduled retraining into the model folder `output`."""
    with _config(*sources, settings, reports=True, kind="model folder") as config:
        from lgcn_dist.jobs.retraining import retrain

        return retrain.retrain(config)


def rollback(models: _Path) -> RollbackResult:
    """Makes the model folder's previous version current again."""
    from lgcn_dist.jobs.retraining import rollback

    return rollback.rollback(os.fspath(models))


def evaluate(run: _Path, *sources: Source, **settings: Any) -> EvaluateResult:
    """Scores the run's best model on its graph, or on the one that `data.*` names."""
    from lgcn_dist.jobs import evaluate

    with _settings(*sources, settings, run=run) as overrides:
        return evaluate.evaluate(os.fspath(run), [overrides])


def predict(
    run: _Path,
    *sources: Source,
    output: _Path,
    embeddings: bool = False,
    overwrite: bool = False,
    top_k: int | None = None,
    pairs: _Path | None = None,
    **settings: Any,
) -> PredictResult:
    """Writes one row for each node, graph or given pair to the folder `output`."""
    from lgcn_dist.jobs import predict

    options = embeddings, overwrite, top_k, None if pairs is None else os.fspath(pairs)
    with _settings(*sources, settings, run=run) as overrides:
        return predict.predict(os.fspath(run), [overrides], os.fspath(output), *options)


def report(run: _Path, *sources: Source, output: _Path | None = None, **settings: Any) -> ReportResult:
    """Writes one self-contained HTML page about a run or a model folder."""
    from lgcn_dist.jobs import report

    with _settings(*sources, settings, run=run) as overrides:
        return report.report(os.fspath(run), [overrides], None if output is None else os.fspath(output))


def loader(
    *sources: Source,
    split: str | None = "train",
    shuffle: bool | None = None,
    rank: int = 0,
    world_size: int = 1,
    **settings: Any,
) -> SubgraphLoader:
    """PyG batches of sub-graphs around a split's nodes, or around all. Only `train` shuffles by default."""
    from lgcn_dist.interop.loader import SubgraphLoader

    with _settings(*sources, settings, keep=True) as overrides:
        return SubgraphLoader(overrides, split, shuffle, rank, world_size)


def load_model(run: _Path) -> TrainedModel:
    """The run's best model, or a model folder's current one, as an `nn.Module` in evaluation mode."""
    from lgcn_dist.interop.trained_model import TrainedModel

    return TrainedModel(os.fspath(run))
