"""Distributed training of graph neural networks on large graphs stored as Parquet.

Each function does what the command of the same name does. Settings are given as on the command line
(the path of a YAML file, then `key=value` strings), as mappings, or as keywords:

    lgcn_dist.train("examples/cora.yaml", "model.name=gcn", output="runs/gcn", train={"steps": 200})
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from lgcn_dist import progress as _progress  # noqa: F401 (sets up the logger before users adjust it)
from lgcn_dist.errors import InputError, LgcnError, TryLater

# Jobs are imported when called, so that importing the package and `--help` are quick.
if TYPE_CHECKING:
    from lgcn_dist.config import Source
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
    "InputError",
    "LgcnError",
    "TryLater",
    "dataset",
    "demo",
    "evaluate",
    "inspect",
    "predict",
    "prepare",
    "report",
    "retrain",
    "rollback",
    "train",
    "tune",
]

_Path = str | os.PathLike[str]


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("lgcn_dist.nn")
    raise AttributeError(f"module 'lgcn_dist' has no attribute '{name}'")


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
    from lgcn_dist.config import load_config

    config = load_config(*sources, settings)
    from lgcn_dist.jobs import prepare

    return prepare.prepare(config)


def inspect(*sources: Source, **settings: Any) -> InspectResult:
    """Describes the graph and what is wrong with it."""
    from lgcn_dist.config import load_config

    config = load_config(*sources, settings)
    from lgcn_dist.jobs import inspect

    return inspect.inspect(config)


def train(*sources: Source, **settings: Any) -> TrainResult:
    """Prepares if needed, trains and evaluates. Goes on with the run that `output` holds, if any."""
    from lgcn_dist.config import load_config

    config = load_config(*sources, settings)
    from lgcn_dist.jobs import train

    return train.train(config)


def tune(*sources: Source, **settings: Any) -> TuneResult:
    """Searches settings on validation, and writes the best as `best.yaml` in `output`."""
    from lgcn_dist.config import load_config

    config = load_config(*sources, settings)
    from lgcn_dist.jobs.tuning import tune

    return tune.tune(config)


def retrain(*sources: Source, **settings: Any) -> RetrainResult:
    """One round of scheduled retraining into the model folder `output`."""
    from lgcn_dist.config import load_config

    config = load_config(*sources, settings)
    from lgcn_dist.jobs.retraining import retrain

    return retrain.retrain(config)


def rollback(models: _Path) -> RollbackResult:
    """Makes the model folder's previous version current again."""
    from lgcn_dist.jobs.retraining import rollback

    return rollback.rollback(os.fspath(models))


def evaluate(run: _Path, *sources: Source, **settings: Any) -> EvaluateResult:
    """Scores the run's best model on its graph, or on the one that `data.*` names."""
    from lgcn_dist.jobs import evaluate

    return evaluate.evaluate(os.fspath(run), [*sources, settings])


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
    return predict.predict(os.fspath(run), [*sources, settings], os.fspath(output), *options)


def report(run: _Path, *sources: Source, output: _Path | None = None, **settings: Any) -> ReportResult:
    """Writes one self-contained HTML page about a run or a model folder."""
    from lgcn_dist.jobs import report

    return report.report(os.fspath(run), [*sources, settings], None if output is None else os.fspath(output))
