"""Our side of the rows that run the command. A step's time comes from the run's metrics.jsonl."""

import json
import os
import tempfile
from contextlib import contextmanager
from functools import cache

from measure import COMMAND, logged_steps, measure, table_settings

from speed.runner import Timing
from speed.work import DROPOUT, FRAMED, HEADS, LEARNING_RATE, MOST_VALIDATIONS, STEPS_OF_A_VALIDATION, K

_WARM_UP = 10  # steps, which make the first line of the metrics
_NEVER = 10**9


def _run(*arguments, cores=None):
    """Progress goes to a file, and is shown only after a failure."""
    pinned = ("taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))) if cores else ()
    with tempfile.TemporaryFile("w+") as log:
        try:
            return measure(*pinned, *COMMAND, *arguments, stderr=log)
        except SystemExit as error:
            log.seek(0)
            raise SystemExit(f"{log.read()}{error}") from None


def _settings(tables, work):
    """The peers' model, and no more work in a step than they do."""
    is_framed = work.model in FRAMED
    model = {
        "name": work.model,
        "num_layers": len(work.fanouts) - (work.model == "lgcn"),
        "hidden_channels": work.width,
        "conv_channels": work.width,
        "k": K,
        "heads": HEADS,
        "norm": "layer" if is_framed else "none",
        "residual": is_framed,
        "dropout": DROPOUT,
        "grid_dropout": DROPOUT,
        "input_dropout": 0,
        "node_dropout": 0,
        "scaling": "none",
        "degree_features": False,
    }
    fanout = "null" if work.task == "graph" else ",".join(map(str, work.fanouts))
    train = {"lr": LEARNING_RATE, "averaging": 0, "consistency": 0, "weight_decay": 0, "patience": "null"}
    sections = {
        "model": model,
        "sampler": {"batch_size": work.batch, "fanout": fanout, "max_nodes": "null"},
        "train": train | {"eval_every": _NEVER, "checkpoint_every": _NEVER},
        "cluster": {"device": "cpu"},
    }
    data = [*table_settings(tables), f"task={work.task}"]
    data += ["data.columns.edge_features=[]"] * (work.model != "mpnn")
    return data + [
        f"{section}.{key}={value}" for section, values in sections.items() for key, value in values.items()
    ]


@cache
def prepared(tables, work):
    """The folder of the prepared graph."""
    result = _run("prepare", *_settings(tables, work), f"data.store={tables}/graphs", "--json")
    return json.loads(result.stdout)["graph"]


@contextmanager
def _training(*settings, cores=None):
    with tempfile.TemporaryDirectory() as folder:
        *figures, stdout = _run("train", *settings, f"output={folder}/run", "--json", cores=cores)
        yield f"{folder}/run", Timing(*figures, json.loads(stdout)["val"].get("accuracy"))


def trained(tables, work, steps, *settings, cores=None):
    """A context that gives the run's folder and its timing. Preparing is no part of that."""
    prepared(tables, work)
    store = f"data.store={tables}/graphs"
    return _training(*_settings(tables, work), store, f"train.steps={steps}", *settings, cores=cores)


def step(tables, work, steps, *settings, workers=1, cores=None):
    """Seconds for one worker's batch."""
    settings += (f"cluster.workers={workers}",)
    with trained(tables, work, _WARM_UP + steps, *settings, cores=cores) as (run, timing):
        first, *_, last = logged_steps(run)
    seconds = (last["elapsed"] - first["elapsed"]) / (last["step"] - first["step"])
    return timing._replace(seconds=seconds / workers)


def _whole(*settings):
    with _training(*settings) as (_, timing):
        return timing


@cache
def _compile_kernels(*settings):
    _whole(*settings, "train.steps=2")


def to_score(tables, tiny, work, score):
    """`train` has no score to stop at, so the run that counts is the shortest that reaches it."""
    _compile_kernels(*_settings(tiny, work))
    for count in range(1, MOST_VALIDATIONS + 1):
        steps = f"train.steps={count * STEPS_OF_A_VALIDATION}", f"train.eval_every={STEPS_OF_A_VALIDATION}"
        timing = _whole(*_settings(tables, work), *steps)
        if timing.accuracy >= score:
            return timing
    raise SystemExit(f"lgcn_dist reached {timing.accuracy:.3f}. Lower --score.")


def with_defaults(tables):
    _compile_kernels(*table_settings(tables))
    return _whole(*table_settings(tables))


def help_page():
    return Timing(*_run("--help")[:3])
