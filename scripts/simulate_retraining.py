"""Plays daily rounds of `retrain` on a graph that grows and drifts, with a broken export every few days.

Each day's export is first scored with the current version, as a scheduler would, and then trained on.
It exits with 1 if a broken export is promoted or scored, or a healthy one is refused.
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
from daily_exports import BREAKS, FEATURES, TARGETS, Break, Export, World

import lgcn_dist

MODEL = {
    "model.name": "gcn",
    "model.hidden_channels": 16,
    "model.linear_path": False,
    "train.steps": 30,
    "train.lr": 0.03,
    "cluster.threads": 1,
    "data.columns.features": FEATURES,
}


class Day(NamedTuple):
    number: int
    kind: str  # "healthy", "real change", or the name of a break
    scoring: str  # "scored" or "refused"
    round: str  # the status of `retrain`, or "refused"
    reason: str
    is_right: bool


def _write(export: Export, folder: Path) -> dict[str, Path]:
    folder.mkdir(parents=True)
    for name, table in export._asdict().items():
        pq.write_table(table, folder / f"{name}.parquet")
    return {f"data.{name}": folder / f"{name}.parquet" for name in export._fields}


def _outcome(job: Callable[[], Any]) -> tuple[str, str]:
    try:
        result = job()
    except lgcn_dist.InputError as error:
        return "refused", str(error)
    return result.get("status", "scored"), result.get("reason", "")


def simulate(
    target: str, folder: Path, days: int, breaks: Mapping[int, Break], change_day: int, seed: int = 0
) -> Iterator[Day]:
    """Yields what happened on each day. `breaks` has the broken exports, by day."""
    world, random = World(target, days, days // 3, change_day, seed), np.random.default_rng(seed)
    models, task = folder / "models", "link" if target == "links" else "node"
    for number in range(days):
        broken, export = breaks.get(number), world.export(number)
        tables = _write(broken.apply(export, random) if broken else export, folder / f"day-{number}")
        retrain = partial(lgcn_dist.retrain, MODEL, tables, task=task, output=models)
        score = partial(lgcn_dist.predict, models, tables, output=folder / f"scores-{number}")
        if broken and broken.needs_labels:
            score = partial(lgcn_dist.evaluate, models, tables)
        scoring, why = _outcome(score) if number else ("scored", "")
        status, reason = _outcome(retrain)
        if broken:
            yield Day(number, broken.name, scoring, status, reason, scoring == status == "refused")
        elif number == change_day:
            # A change that leaves the current version much of its lead needs no step at all.
            if needs_step := status == "refused" and "data.allow_shift=true" in reason:
                status, reason = _outcome(partial(retrain, "data.allow_shift=true"))
            outcome = status + " with allow_shift" * needs_step
            yield Day(number, "real change", scoring, outcome, reason, status == "promoted")
        else:
            yield Day(number, "healthy", scoring, status, why or reason, "refused" not in (scoring, status))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--days", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("lgcn_dist").setLevel(logging.ERROR)

    print("| Target | Healthy: promoted | rejected | refused | Broken: refused | let through | Real change |")
    print("|---|---|---|---|---|---|---|")
    wrong = 0
    for target in options.targets:
        breaks = dict(zip(range(4, options.days, 5), BREAKS[target], strict=False))
        change_day, counts = options.days * 3 // 4 // 5 * 5 + 2, Counter[tuple[str, object]]()
        with tempfile.TemporaryDirectory() as folder:
            for day in simulate(target, Path(folder), options.days, breaks, change_day, options.seed):
                print(target, *day, sep="\t", file=sys.stderr, flush=True)
                is_broken = day.number in breaks
                outcome = day.round if day.is_right else "wrong"
                counts["broken" if is_broken else day.kind, outcome] += 1
                wrong += not day.is_right
        healthy = (counts["healthy", outcome] for outcome in ("promoted", "rejected", "wrong"))
        broken = (counts["broken", outcome] for outcome in ("refused", "wrong"))
        change = next((outcome for kind, outcome in counts if kind == "real change"), "none")
        print(f"| {target}", *healthy, *broken, f"{change} |", sep=" | ", flush=True)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
