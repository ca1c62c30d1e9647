"""Whole jobs on input that has drifted or broken."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import lgcn_dist
from lgcn_dist import InputError
from lgcn_dist.jobs.retraining.exports import check_complete
from lgcn_dist.jobs.retraining.records import InputState, TableState
from tests.graphs import matrix_of, vector_column, with_column, write_tables
from tests.jobs.days import LENIENT, day, tables_of


def test_a_short_simulation_of_daily_rounds(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    from daily_exports import BREAKS
    from simulate_retraining import simulate

    named = {each.name: each for each in BREAKS["classes"]}
    breaks = {
        1: named["a feature times 100"],
        2: named["97% of labels one value"],
        4: named["labels inverted"],
    }
    days = list(simulate("classes", tmp_path, 7, breaks, change_day=5))
    assert [day for day in days if not day.is_right] == []
    assert [day.round for day in days[:4]] == ["promoted", "refused", "refused", "promoted"]
    assert days[5].round == "promoted with allow_shift"
    assert "Column 'amount' looks to be in other units" in days[1].reason


def test_allow_shift_lets_one_command_through_and_is_not_inherited(models, tmp_path):
    nodes, edges = tables_of(600)

    def scaled(factor):
        features = vector_column(factor * matrix_of(nodes["features"]))
        return write_tables(tmp_path / f"times-{factor}", with_column(nodes, "features", features), edges)

    assert lgcn_dist.retrain(scaled(100), LENIENT, "data.allow_shift=true", output=models)["version"] == 2
    with pytest.raises(
        InputError, match=r"'features' looks to be in other units: .* was \d\d\.\d+, and is now 0\.\d"
    ):
        lgcn_dist.predict(models, scaled(1), output=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (change,) = lgcn_dist.predict(models, scaled(1), "data.allow_shift=true", output=tmp_path / "out")[
        "drift"
    ]
    assert change["before"] == pytest.approx(100 * change["now"], rel=1e-5)
    assert lgcn_dist.evaluate(models, "data.allow_shift=true")["drift"] == []  # its own graph


def test_growth_is_shown_and_a_small_part_with_placeholder_labels_is_scored(models, tmp_path):
    growth = lgcn_dist.evaluate(models, day(tmp_path, 800))["drift"][0]
    assert (growth["measure"], growth["before"], growth["now"]) == ("number of nodes", 450, 600)
    nodes, edges = tables_of(200, classes="b")
    part = write_tables(tmp_path / "part", with_column(nodes, "label", ["c"] * len(nodes)), edges[:3])
    assert lgcn_dist.predict(models, part, output=tmp_path / "out")["rows"] == 50


def test_an_export_that_lost_its_features_is_refused(models, tmp_path):
    nodes, edges = tables_of(600)
    with pytest.raises(InputError, match="'features' is missing"):
        lgcn_dist.retrain(
            write_tables(tmp_path / "in", nodes.drop_columns("features"), edges), LENIENT, output=models
        )


def test_a_promoted_export_with_every_edge_twice_does_not_make_the_next_look_short():
    def state(rows, distinct):
        table = TableState(rows=rows, has_success=False, distinct=distinct)
        return InputState(fingerprint="", age=None, tables={"data.edges": table})

    doubled = state(2000, 1000)
    check_complete(state(1010, None), doubled, doubled)
    check_complete(state(1010, 1010), doubled, doubled)
    with pytest.raises(InputError, match="shrank from 2,000 rows to 1,400"):
        check_complete(state(1400, 700), doubled, doubled)


def test_training_reports_a_leak_and_goes_on(tmp_path):
    nodes, edges = tables_of(600)
    codes = np.unique(nodes["label"].to_pylist(), return_inverse=True)[1]
    nodes = with_column(nodes, "hint", pa.array(codes + np.linspace(0, 0.5, len(codes))))
    settings = (
        write_tables(tmp_path / "in", nodes, edges) | LENIENT | {"data.columns.features": "features,hint"}
    )
    problems = lgcn_dist.train(settings, "train.steps=1", output=tmp_path / "run")["problems"]
    (leak,) = (problem["message"] for problem in problems if problem["kind"] == "leak")
    assert ": 'hint'." in leak
