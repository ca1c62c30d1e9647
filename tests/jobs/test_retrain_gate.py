import numpy as np
import pytest

import lgcn_dist
from lgcn_dist.jobs.retraining.gate import judge
from lgcn_dist.jobs.retraining.records import Comparison, Version
from lgcn_dist.jobs.run_folder import RunFolder
from lgcn_dist.training.checkpoints import SavedModel
from tests.graphs import matrix_of, read_predictions, with_column, write_tables
from tests.jobs.days import LENIENT, QUICK, tables_of


def verdict(candidate, current, constant, metric="accuracy", lead=9.0, used=0.0, tolerance=0.01):
    """`used` is how much of the tolerance earlier promotions have used."""
    named = {"candidate": candidate, "current": current, "constant": constant}
    scores = {name: {"loss": 1.0, metric: value} for name, value in named.items() if value is not None}
    found = Comparison(metric=metric, tolerance=tolerance, examples=1000, lead=lead, **scores)
    return judge(found, Version.model_construct(number=2, shortfall=used))


@pytest.mark.parametrize(
    ("scores", "options", "promote"),
    [
        ((0.89, 0.9, 0.3), {}, True),
        ((0.889, 0.9, 0.3), {}, False),
        ((0.5, 0.45, 0.3), {}, True),  # however well any model did on an earlier day
        ((0.97, 0.32, 0.97), {}, False),
        ((0.35, 0.3, 0.33), {"lead": 1.3}, False),
        ((0.3, 0.9, 0.33), {"tolerance": 1}, True),
        ((0.6, None, 0.3), {}, True),
        ((0.3, None, 0.3), {}, False),
        ((0.895, 0.9, 0.3), {"used": 0.008}, False),
        ((0.9, 0.9, 0.3), {"used": 0.5}, True),  # a round with a large tolerance blocks no equal model
        ((504.0, 500.0, 900.0), {"metric": "rmse"}, True),
        ((0.0051, 0.005, 0.009), {"metric": "rmse"}, False),
        ((float("nan"), 0.5, 0.9), {"metric": "loss"}, False),
    ],
)
def test_who_is_promoted(scores, options, promote):
    assert verdict(*scores, **options).promote is promote


def test_small_losses_add_up_and_gains_pay_them_back():
    assert verdict(0.896, 0.9, 0.3, used=0.003).shortfall == pytest.approx(0.007)
    assert verdict(0.902, 0.9, 0.3, used=0.003).shortfall == pytest.approx(0.001)
    assert verdict(0.95, 0.9, 0.3, used=0.003).shortfall == 0


def test_a_first_model_that_has_learned_nothing_is_not_promoted(tmp_path):
    nodes, edges = tables_of(600)
    noise = np.random.default_rng(0).permutation(nodes["label"].to_pylist())
    data, models = write_tables(tmp_path, with_column(nodes, "label", noise), edges), tmp_path / "models"
    with pytest.raises(lgcn_dist.InputError, match=r"no better than a constant.*retrain\.tolerance=1"):
        lgcn_dist.retrain(data, QUICK, output=models)
    with pytest.raises(lgcn_dist.InputError, match="no trained model"):
        lgcn_dist.evaluate(models)
    assert lgcn_dist.retrain(data, LENIENT, output=models)["version"] == 1


@pytest.mark.parametrize("name", ["gcn", "lgcn"])
def test_a_warm_start_begins_with_the_old_outputs(tmp_path, name):
    """With new classes, categories and nulls, and as many inputs as hidden channels."""

    def tables(folder, classes, colours, null_every):
        nodes, edges = tables_of(600, classes)
        ids = nodes["id"].to_numpy()
        sizes = np.where(ids % null_every == null_every - 1, np.nan, ids)
        columns = {
            "colour": np.array(colours)[ids // 4 % len(colours)],
            "shape": np.array(["x", "y"])[ids % 7 % 2],
        }
        for column, values in (columns | {"size": sizes}).items():
            nodes = with_column(nodes, column, values)
        return write_tables(tmp_path / folder, nodes, edges)

    def probabilities(folder):
        lgcn_dist.predict(models, old, output=tmp_path / folder)
        return matrix_of(read_predictions(tmp_path / folder)["probabilities"])

    models, features = tmp_path / "models", "data.columns.features=[features,size,colour,shape]"
    settings = LENIENT | {"model.name": name, "model.hidden_channels": 13, "output": models}
    settings["model.linear_path"] = False  # it is fitted afresh in each round
    old, new = tables("old", "bcd", ["green", "red"], 10**6), tables("new", "abcd", ["blue", "red"], 5)
    lgcn_dist.retrain(old, settings, features)
    before = probabilities("before")
    assert lgcn_dist.retrain(new, settings, features, "train.lr=1e-12")["start"] == "warm"
    after = probabilities("after")[:, :3]
    np.testing.assert_allclose(after / after.sum(1, keepdims=True), before, atol=1e-5)
    card = SavedModel.latest(RunFolder(str(max(models.glob("versions/*")))).model).card
    assert card.preprocessing.vocabularies == [["green", "red", "blue"], ["x", "y"]]
    assert card.preprocessing.nullable == [8]
