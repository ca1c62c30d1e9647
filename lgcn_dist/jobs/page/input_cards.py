"""Cards on the input: how it has drifted, and what may be wrong with it."""

from collections.abc import Iterator, Sequence

from lgcn_dist.graph.statistics.drift import Change
from lgcn_dist.jobs.inspection.problems import Problem
from lgcn_dist.jobs.page.layout import Card, Notes, Table
from lgcn_dist.jobs.shift import describe_change, figures


def drift_cards(title: str, changes: Sequence[Change]) -> Iterator[Card]:
    if changes:
        rows = [(change["column"] or "The graph", change["measure"], *figures(change)) for change in changes]
        allowed = [describe_change(change) for change in changes if change["fault"]]
        note = (
            " ".join(["Accepted with data.allow_shift:", *allowed]) if allowed else "This is ordinary drift."
        )
        yield Card(title, Table(("Column", "Measure", "Before", "Now"), rows, text_columns=(0, 1)), note)


def problem_cards(problems: Sequence[Problem]) -> Iterator[Card]:
    if problems:
        yield Card("Worth checking", Notes([problem["message"] for problem in problems]))
