"""Cards on how training went, from metrics.jsonl and the graph's manifest."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from lgcn_dist.graph.manifest import TRAINING_EXAMPLES, Manifest
from lgcn_dist.jobs.page.charts import BLUE, GREY, ORANGE, chart_of, new_axes
from lgcn_dist.jobs.page.layout import Bars, Card, Table

Entries = Sequence[Mapping[str, Any]]
_MOST_POINTS = 400


def duration(seconds: float) -> str:
    return f"{seconds:.{1 + (seconds < 1)}f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


def _curves(title: str, best_step: int, series: Mapping[str, Sequence[tuple[int, float]]]) -> Card:
    axes, legend = new_axes("step", title, whole_x=True), []
    for (name, points), colour in zip(series.items(), (ORANGE, BLUE), strict=False):
        if points:
            groups = np.array_split(np.array(points), min(len(points), _MOST_POINTS))
            means = np.array([group.mean(axis=0) for group in groups])
            axes.plot(*means.T, color=colour, linewidth=1.8, marker="o" if len(points) < 5 else "")
            legend.append((name, colour))
    if best_step:
        axes.axvline(best_step, color=GREY, linestyle="--", linewidth=1)
        legend.append(("best step", GREY))
    return Card("Loss" if title == "loss" else f"Validation {title}", chart_of(axes, legend))


def learning_curves(entries: Entries, metric: str, best_step: int) -> Iterator[Card]:
    def validated(name: str) -> list[tuple[int, float]]:
        return [(entry["step"], entry["val"][name]) for entry in entries if name in entry.get("val", ())]

    if losses := [(entry["step"], entry["loss"]) for entry in entries]:
        yield _curves("loss", best_step, {"validation": validated("loss"), "training": losses})
    if metric != "loss" and (scores := validated(metric)):
        yield _curves(metric, best_step, {"validation": scores})


def time_spent(entries: Entries) -> Iterator[Card]:
    if not entries or not all("step_time" in entry for entry in entries):
        return

    def total(key: str) -> float:
        return float(sum(entry[key] for entry in entries))

    parts = {
        "Computing steps": max(0, total("step_time") - total("data_wait")),
        "Waiting for batches": total("data_wait"),
        "Validation": total("val_time"),
        "Checkpoints": total("checkpoint_time"),
    }
    whole = max(entries[-1]["elapsed"], sum(parts.values()), 1e-9)
    parts["Other"] = whole - sum(parts.values())
    rows = [(name, part / whole, f"{duration(part)} · {part / whole:.0%}") for name, part in parts.items()]
    yield Card("Where the time went", Bars(rows), "Without preparing, starting up and the final scoring.")


def shard_balance(manifest: Manifest, entries: Entries) -> Card:
    examples = "pairs.train" if manifest.task == "link" else TRAINING_EXAMPLES
    rows = [
        (
            number,
            shard.nodes,
            shard.edges,
            shard.rows(examples),
            f"{shard.cut_edges / (shard.edges or 1):.0%}",
        )
        for number, shard in enumerate(manifest.shards)
    ]
    note = "One shard holds the whole graph."
    if len(rows) > 1:
        nodes, edges = (manifest.balance[name][1] for name in ("nodes", "edges"))
        note = (
            f"The fullest hold {nodes:.2f} times an even share of nodes, and {edges:.2f} of edges. "
            f"{manifest.edge_cut:.1%} of the edges are cut."
        )
    note += " Edges and examples are those of training."
    if remote := sum(entry["remote_share"] for entry in entries):
        note += f" {remote / len(entries):.0%} of the rows that training read came from other hosts."
    return Card("Shard balance", Table(("Shard", "Nodes", "Edge ends", "Examples", "Cut"), rows, ()), note)
