"""`report`: one self-contained HTML page about a run or a model folder."""

import json
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypedDict

from lgcn_dist.config import Source, load_config, overrides_of
from lgcn_dist.config.loading import flatten
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import Manifest, PreparedGraph
from lgcn_dist.graph.statistics.drift import Change
from lgcn_dist.jobs.label_checks import EXAMPLES
from lgcn_dist.jobs.outputs import check_report_file
from lgcn_dist.jobs.page.course import duration, learning_curves, shard_balance, time_spent
from lgcn_dist.jobs.page.facts import Facts, read_facts
from lgcn_dist.jobs.page.input_cards import drift_cards, problem_cards
from lgcn_dist.jobs.page.layout import Card, Page, Table, Tile, render
from lgcn_dist.jobs.page.quality import BASELINES, baseline_scores, quality_cards
from lgcn_dist.jobs.page.versions import history_table, rounds_chart
from lgcn_dist.jobs.saved_run import SavedRun, on_the_newest_model
from lgcn_dist.progress import log
from lgcn_dist.runtime.placement import check_placement
from lgcn_dist.runtime.team import Team
from lgcn_dist.storage import Location, redact
from lgcn_dist.training.diagnosis import Diagnosis
from lgcn_dist.training.model_card import ModelCard

_SPLIT_NAMES = {"test": "test", "val": "validation", "train": "training"}
_BASELINE_NAMES = {
    "constant": "A constant answer",
    "own_features": "Own features, no edges",
    "neighbor_means": "Means of the neighbours",
    "popularity": "The popular nodes",
}


class ReportResult(TypedDict):
    output: str
    split: str | None  # the one that the model's errors are shown on
    notices: list[str]  # what the page lacks, and why


class _Scored(NamedTuple):
    card: ModelCard
    manifest: Manifest
    split: str
    found: Diagnosis
    is_own_graph: bool
    drift: list[Change]


def _score(url: str, sources: Sequence[Source], facts: Facts) -> _Scored:
    run = SavedRun(url, sources, for_prediction=False)
    # An unfinished run or a search's trial has no test score, since it could be chosen by one.
    splits = [split for split in _SPLIT_NAMES if split != "test" or facts.test]

    def diagnose(team: Team, graph: PreparedGraph) -> _Scored:
        if not (split := next(filter(graph.manifest.split_size, splits), None)):
            raise InputError("{} has no {} to score.".format(*EXAMPLES[run.config.task]))
        log.info("Scoring the %s split", _SPLIT_NAMES[split])
        found = reduce(operator.add, team.each("diagnose", run.model.card, split))
        return _Scored(
            run.model.card, graph.manifest, split, found, run.fingerprint == facts.fingerprint, run.drift
        )

    return run.perform(diagnose)


def _notices(facts: Facts, scored: _Scored | None, obstacle: str | None) -> Iterator[str]:
    if facts.unfinished:
        yield f"This run is unfinished, so its test split is not scored. {facts.unfinished}"
    if scored is None:
        yield (
            "The baseline, the model's errors, the embeddings and the shards are left out, as they need "
            f"the model and its graph. {obstacle}"
        )
        return
    if not scored.is_own_graph:
        yield "The baseline, the errors, the embeddings and the shards are of other tables than the run's."
    if scored.split == "train":
        yield "No held-out split can be scored, so the training split is shown. It flatters the model."


def _tiles(facts: Facts, scored: _Scored | None) -> Iterator[Tile]:
    split, scores = ("test", facts.test) if facts.test else ("val", facts.val)
    if scored:
        split, scores = scored.split, scored.found.model.scores()
    metric = facts.config.train.metric if facts.config.train.metric in scores else "loss"
    if scores:
        yield Tile(scores[metric], f"{_SPLIT_NAMES[split]} {metric}")
    if scored:
        yield Tile(baseline_scores(scored.found).get(metric), "of a trivial baseline")
        yield Tile(scored.manifest.nodes, "nodes")
        yield Tile(scored.manifest.edges, "edges")
    yield Tile(facts.steps, f"steps, best at {facts.best_step:,}" if facts.val else "steps")
    if facts.entries:
        yield Tile(duration(facts.entries[-1]["elapsed"]), "of training")


def _scores(facts: Facts, scored: _Scored | None) -> Iterator[Card]:
    columns, note = {"Validation": facts.val, "Test": facts.test}, ""
    if scored:
        split = _SPLIT_NAMES[scored.split]
        columns[split.title() if scored.is_own_graph else "New"] = scored.found.model.scores()
        columns["Baseline"] = baseline_scores(scored.found)
        note = f"The baseline is scored on the {split} split. It {BASELINES[scored.card.kind]}"
    columns = {title: scores for title, scores in columns.items() if scores}
    names = dict.fromkeys(name for scores in columns.values() for name in scores)
    if rows := [(name, *(scores.get(name) for scores in columns.values())) for name in names]:
        yield Card("Scores of the best model", Table(("Metric", *columns), rows), note)


def _baselines(facts: Facts) -> Iterator[Card]:
    metric = facts.config.train.metric
    if facts.baselines and metric in (facts.val or facts.test):
        models = {"This model": {"val": facts.val, "test": facts.test}} | {
            _BASELINE_NAMES.get(name, name): scores for name, scores in facts.baselines.items()
        }
        rows = [
            (name, *(scores.get(split, {}).get(metric) for split in ("val", "test")))
            for name, scores in models.items()
        ]
        note = "Simpler models on the same splits. A small lead over them means that the network adds little."
        yield Card(f"Baselines, by {metric}", Table(("Model", "Validation", "Test"), rows), note)


def _page(folder: Location, facts: Facts, scored: _Scored | None, notices: list[str]) -> Page:
    config, entries, metric = facts.config, facts.entries, facts.config.train.metric
    sections = {
        "Training": [
            *learning_curves(entries, metric, facts.best_step if facts.val else 0),
            *_scores(facts, scored),
            *_baselines(facts),
        ]
    }
    if scored:
        heading = f"The {_SPLIT_NAMES[scored.split]} split: {scored.found.model.examples:,} examples"
        sections[heading] = quality_cards(scored.found, scored.card, scored.manifest)
    sections["Input"] = [
        *drift_cards("These tables against the model's", scored.drift if scored else []),
        *drift_cards("This version's input against the one before", facts.drift),
        *problem_cards(facts.problems),
    ]
    sections["Resources"] = [
        *time_spent(entries),
        *([shard_balance(scored.manifest, entries)] if scored else []),
    ]
    sections["Versions"] = [*rounds_chart(facts.history, metric), *history_table(facts.history)]
    about = [f"{config.task} task", f"model {config.model.name}"]
    about += [f"version {max(facts.history[-1].state.kept)}"] if facts.history else []
    settings = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in flatten(config.model_dump(mode="json")).items()
    }
    return Page(folder.name, " · ".join(about), notices, list(_tiles(facts, scored)), sections, settings)


@on_the_newest_model
def report(url: str, sources: Sequence[Source], output: str | None = None) -> ReportResult:
    folder, facts, overrides = Location.of(url), read_facts(url), overrides_of(sources)
    file = Location.of(output) if output else folder / "report.html"
    check_report_file(file, facts.config, overrides)
    placement = {key: value for key, value in overrides.items() if key.startswith("cluster.")}
    check_placement(load_config(placement).cluster)
    scored, obstacle = None, None
    try:
        scored = _score(url, sources, facts)
    except InputError as error:
        if placement != overrides:  # the fault is then in what the user has just named
            raise
        obstacle = redact(str(error))
    notices = list(_notices(facts, scored, obstacle))
    file.write_bytes(render(_page(folder, facts, scored, notices)).encode())
    return ReportResult(output=str(file), split=scored.split if scored else None, notices=notices)
