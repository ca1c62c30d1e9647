"""Cards on a model folder's history."""

from collections.abc import Iterator, Sequence

import numpy as np

from lgcn_dist.jobs.page.charts import BLUE, GREY, ORANGE, chart_of, new_axes
from lgcn_dist.jobs.page.layout import Card, Table
from lgcn_dist.jobs.retraining.records import Record

_HEAD = ("Time (UTC)", "Outcome", "Version after", "Start", "Metric", "Candidate", "Current", "Reason")


def _row(record: Record) -> tuple[object, ...]:
    played, scores = record.state.last_round, (None, None, None, None)
    event = f"{record.time:%Y-%m-%d %H:%M}", record.status.replace("_", " "), max(record.state.kept)
    if played is None or record.status == "rolled_back":
        return (*event, *scores, record.reason)
    compared = played.comparison
    candidate, current = (each.get(compared.metric) for each in (compared.candidate, compared.current))
    return (*event, played.start, compared.metric, candidate, current, record.reason)


def rounds_chart(history: Sequence[Record], metric: str) -> Iterator[Card]:
    rounds = [
        (record.status == "promoted", played.comparison)
        for record in history
        if (played := record.state.last_round) and record.status != "rolled_back"
    ]
    if not any(metric in compared.candidate for _, compared in rounds):
        return
    axes, numbers = new_axes("round", metric, whole_x=True), np.arange(len(rounds)) + 1
    axes.plot(numbers, [each.current.get(metric, np.nan) for _, each in rounds], color=GREY, marker=".")
    axes.scatter(
        numbers,
        [each.candidate.get(metric, np.nan) for _, each in rounds],
        c=[BLUE if promoted else ORANGE for promoted, _ in rounds],
        zorder=3,
    )
    legend = [("promoted", BLUE), ("rejected", ORANGE), ("then current", GREY)]
    yield Card("Candidates by round", chart_of(axes, legend), "Each on that day's validation examples.")


def history_table(history: Sequence[Record]) -> Iterator[Card]:
    if history:
        table = Table(_HEAD, list(map(_row, history[::-1])), text_columns=(0, 1, 3, 4, 7))
        yield Card("History of versions", table, wide=True)
