"""The steps that a warm and a cold start need to reach the cold run's best validation accuracy.

Yesterday's graph lacks a random tenth of today's nodes. The warm run is a round of `retrain`.
"""

import argparse
import json
import logging
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measure import logged_steps

import lgcn_dist
from lgcn_dist.jobs.retraining.model_folder import ModelFolder

SETTINGS = {"train.eval_every": 4, "train.patience": None, "cluster.threads": 1}


def write_days(source: Path, folder: Path, seed: int) -> list[dict[str, Path]]:
    nodes, edges = (pq.read_table(source / f"{name}.parquet") for name in ("nodes", "edges"))
    nodes = nodes.select(["id", "features", "label"])  # so the split is 80/10/10 by id
    days = []
    for share in (0.9, 1.0):
        kept = nodes.filter(np.random.default_rng(seed).random(len(nodes)) < share)
        inside = pc.and_(pc.is_in(edges["src"], kept["id"]), pc.is_in(edges["dst"], kept["id"]))
        days.append({f"data.{name}": folder / f"{name}-{share}.parquet" for name in ("nodes", "edges")})
        pq.write_table(kept, days[-1]["data.nodes"])
        pq.write_table(edges.filter(inside), days[-1]["data.edges"])
    return days


def first_step_at(run: Path, accuracy: float) -> int | None:
    entries = logged_steps(run)
    return next(
        (entry["step"] for entry in entries if entry.get("val", {}).get("accuracy", 0) >= accuracy), None
    )


def measure(source: Path, folder: Path, seed: int, steps: int, warm_settings: list[str]) -> dict[str, object]:
    yesterday, today = write_days(source, folder, seed)
    settings = SETTINGS | {"train.steps": steps, "seed": seed}
    lgcn_dist.retrain(yesterday, settings, output=folder / "models")
    target = lgcn_dist.train(today, settings, output=folder / "cold")["val"]["accuracy"]
    with mock.patch.object(ModelFolder, "prune"):  # keeps the candidate's metrics
        warm = lgcn_dist.retrain(today, settings, *warm_settings, output=folder / "models")
    runs = {"cold": folder / "cold", "warm": max(folder.glob("models/candidates/*"))}
    return {
        "cold_accuracy": round(target, 4),
        "warm_accuracy": round(warm["candidate"]["accuracy"], 4),
        "steps_to_best": {name: first_step_at(run, target) for name, run in runs.items()},
        "steps_to_within_0.01": {name: first_step_at(run, target - 0.01) for name, run in runs.items()},
        "status": warm["status"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a folder in LGCN_DATA, such as cora")
    parser.add_argument("settings", nargs="*", help="for the warm round, such as train.lr=0.002")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=120)
    options = parser.parse_args()
    logging.getLogger("lgcn_dist").setLevel(logging.WARNING)
    tables = Path(os.environ.get("LGCN_DATA", "../shared/data"), options.name)
    for number in range(options.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            found = measure(tables, Path(scratch), number, options.steps, options.settings)
        print(json.dumps({"seed": number} | found), flush=True)
