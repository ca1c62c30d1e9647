import base64
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier

import lgcn_dist
from lgcn_dist.jobs.driver import Driver
from lgcn_dist.jobs.page import quality
from tests.graphs import with_column
from tests.jobs.days import LENIENT, QUICK, day
from tests.task_tables import graph_tables, in_split, link_tables, node_tables, predicted, written


class Page(HTMLParser):
    """The rows of each card's table, by the card's title."""

    def __init__(self, result):
        super().__init__()
        self.cards, self.tags, self._tag, self._rows = {}, set(), None, []
        self.text = Path(result["output"]).read_text()
        self.feed(self.text)
        assert not self.tags & {"script", "link", "iframe", "a"}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._tag = tag if tag != "span" else self._tag
        if tag == "img":
            ElementTree.fromstring(base64.b64decode(dict(attributes)["src"].split("svg+xml;base64,")[1]))
        elif tag == "details":
            self._rows = []
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._rows[-1].append("")

    def handle_endtag(self, tag):
        self._tag = None

    def handle_data(self, data):
        if self._tag == "h3":
            self._rows = self.cards[data] = []
        elif self._tag in ("td", "th"):
            self._rows[-1][-1] += data

    def column(self, card, title):
        head, *rows = self.cards[card]
        cells = {row[0]: row[head.index(title)].replace(",", "") for row in rows}
        return {name: float(cell) for name, cell in cells.items() if cell != "–"}

    def scores(self, title):
        return self.column("Scores of the best model", title)


def near(expected):
    return pytest.approx(expected, abs=6e-4)


@pytest.fixture
def trained(tmp_path):
    def train(tables, *settings, **changed):
        data = written(tmp_path / "data", tables, **changed)
        return lgcn_dist.train(data, QUICK, *settings, output=tmp_path / "run")

    return train


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def predictions(run):
    return predicted(lgcn_dist.predict(run, output=run.parent / "predicted")["output"])


def test_classes_match_scikit_learn_and_their_names_stay_text(trained, run):
    names = np.array(["$\\frac{a$", "</td><script>alert(1)</script>", '_"猫" & {{ 7 }}', "only in test"])
    tables = node_tables()
    is_test, labels = in_split(tables["nodes"], "test"), names[tables["nodes"]["label"].to_numpy()]
    labels[np.argmax(is_test)] = names[3]
    trained(tables, "data.partitions=3", nodes=with_column(tables["nodes"], "label", labels))
    page, guessed = Page(lgcn_dist.report(run)), np.array(predictions(run)["prediction"])[is_test]

    (_, *order), *rows = page.cards["Confusion matrix"]
    assert sorted(order) == sorted(names)
    expected = metrics.confusion_matrix(labels[is_test], guessed, labels=order)
    assert [[int(cell or 0) for cell in row[1:]] for row in rows] == expected.tolist()
    f1 = metrics.f1_score(labels[is_test], guessed, labels=order, average=None)
    assert page.column("Scores by class", "F1") == near(dict(zip(order, f1, strict=True)))
    training = labels[in_split(tables["nodes"], "train")]
    dummy = DummyClassifier().fit(training, training)
    assert page.scores("Baseline")["accuracy"] == near(dummy.score(guessed, labels[is_test]))
    assert sum(page.column("Shard balance", "Nodes").values()) == 300
    assert {"Loss", "Validation accuracy", "Embeddings", "Where the time went"} <= page.cards.keys()


def test_a_rare_class_gets_exact_curves_and_a_baseline_that_never_predicts_it(trained, run, monkeypatch):
    tables, curves, chart_of = node_tables(nodes=1000), [], quality.chart_of
    labels, is_test = np.arange(1000) % 30 == 0, in_split(tables["nodes"], "test")
    trained(tables, nodes=with_column(tables["nodes"], "label", labels))
    monkeypatch.setattr(
        quality, "chart_of", lambda axes, *rest: curves.extend(axes.lines[:1]) or chart_of(axes)
    )
    baseline, actual = Page(lgcn_dist.report(run)).scores("Baseline"), labels[is_test]
    training = labels[in_split(tables["nodes"], "train")]
    assert baseline["accuracy"] == near(1 - actual.mean())
    assert baseline["loss"] == near(metrics.log_loss(actual, np.full(len(actual), training.mean())))

    chances = np.array(predictions(run)["probabilities"].to_pylist())[is_test, 1]
    roc, (recall, precision) = curves[0].get_xydata(), curves[1].get_data()
    exact = np.column_stack(metrics.roc_curve(actual, chances, drop_intermediate=False)[:2])
    assert set(map(tuple, roc)) <= set(map(tuple, exact))
    assert np.diff(recall) @ precision[1:] == pytest.approx(metrics.average_precision_score(actual, chances))


def test_a_regression_on_graphs_is_set_against_the_training_mean(trained, run):
    tables = graph_tables("regression")
    result, labels = trained(tables, "task=graph"), np.array(tables["graphs"]["label"])
    page, (train, test) = (
        Page(lgcn_dist.report(run)),
        (labels[in_split(tables["graphs"], s)] for s in ("train", "test")),
    )
    assert {name: page.scores("Test")[name] for name in result["test"]} == near(result["test"])
    assert page.scores("Baseline")["mae"] == pytest.approx(np.abs(test - train.mean()).mean(), abs=0.01)
    assert "Predicted against actual" in page.cards


def test_several_labels_are_scored_each_and_without_held_out_splits_on_training(trained, run):
    tables = node_tables("multilabel")
    trained(tables, nodes=with_column(tables["nodes"], "split", ["train"] * 300))
    result = lgcn_dist.report(run)
    assert result["split"] == "train" and "flatters" in result["notices"][0]
    pairs = (tables["nodes"]["label"].to_pylist(), predictions(run)["prediction"].to_pylist())
    recall = {
        name: metrics.recall_score(*([name in row for row in rows] for rows in pairs)) for name in "abc"
    }
    assert Page(result).column("Scores by label", "Recall") == near(recall)


def test_an_unfinished_link_run_keeps_its_test_split_unseen(trained, run, monkeypatch):
    monkeypatch.setattr(Driver, "_finish", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trained(link_tables(), "task=link")
    result = lgcn_dist.report(run)
    page = Page(result)
    assert result["split"] == "val" and "division by zero" in result["notices"][0]
    assert page.cards["Scores of the best model"][0] == ["Metric", "Validation", "Baseline"]
    assert {"Ranks of the true edges", "ROC curve", "Embeddings"} <= page.cards.keys()


def test_a_thousand_classes_and_then_a_graph_that_is_gone(trained, run, tmp_path):
    tables = node_tables(nodes=6000)
    labels = [f"class {node % 1000}" for node in range(6000)]
    result = trained(tables, "train.steps=1", nodes=with_column(tables["nodes"], "label", labels))
    page = Page(lgcn_dist.report(run))
    _, *rows = page.cards["Confusion matrix"]
    assert len(rows) == 21 and len(page.text) < 1_000_000
    assert sum(int(cell.replace(",", "") or 0) for row in rows for cell in row[1:]) == sum(
        in_split(tables["nodes"], "test")
    )

    shutil.rmtree(run / "graphs")
    shutil.rmtree(tmp_path / "data")
    without = lgcn_dist.report(run, output=tmp_path / "page.html")
    assert re.search("left out.*edges.parquet", without["notices"][0])
    assert Page(without).scores("Test") == near(result["test"])
    for wrong in ("data.edges=nowhere", "model.k=3", "cluster.workers=0"):
        with pytest.raises(lgcn_dist.InputError):
            lgcn_dist.report(run, wrong)
    with pytest.raises(lgcn_dist.InputError, match="not a report"):
        lgcn_dist.report(run, output=run / "result.json")
    with pytest.raises(lgcn_dist.InputError, match="holds no run"):
        lgcn_dist.report(tmp_path / "data")


def test_a_model_folder_shows_its_history(models, tmp_path):
    lgcn_dist.retrain(day(tmp_path, 800), LENIENT, output=models)
    lgcn_dist.rollback(models)
    page = Page(lgcn_dist.report(models))
    events = [row[1:3] for row in page.cards["History of versions"][1:]]
    assert events == [["rolled back", "1"], ["promoted", "2"], ["promoted", "1"]]
    assert {"Loss", "Candidates by round", "Confusion matrix"} <= page.cards.keys()
