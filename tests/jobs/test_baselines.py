"""The baselines beside every result, and the blend of the network with one."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import lgcn_dist
from lgcn_dist.training.lbfgs import minimise
from tests.graphs import vector_column
from tests.task_tables import graph_tables, predicted, written

NODES = 1500
SPLITS = np.resize(["train", "train", "val", "test"], NODES)
IS_TEST = SPLITS == "test"
SHORT = {"train.steps": 2, "model.hidden_channels": 4, "model.conv_channels": 2}


def linear_graph(folder):
    """The label is linear in a node's features and its neighbours' mean, which two steps cannot learn."""
    random = np.random.default_rng(0)
    x, edges = random.normal(size=(NODES, 6)).astype(np.float32), random.integers(NODES, size=(2, 2 * NODES))
    adjacency = np.zeros((NODES, NODES))
    adjacency[*edges] = adjacency[*edges[::-1]] = 1
    np.fill_diagonal(adjacency, 0)
    means = adjacency @ x / np.maximum(adjacency.sum(1, keepdims=True), 1)
    labels = (x[:, :3] + 2 * means[:, 3:] + 0.3 * random.normal(size=(NODES, 3))).argmax(1)
    nodes = {"id": np.arange(NODES), "features": vector_column(x), "label": labels, "split": SPLITS}
    tables = {"nodes": pa.table(nodes), "edges": pa.table({"src": edges[0], "dst": edges[1]})}
    return written(folder, tables), x, means, labels, edges


@pytest.fixture(scope="module")
def blended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blended")
    data, *arrays = linear_graph(folder / "tables")
    return lgcn_dist.train(data, SHORT, "data.partitions=2", output=folder / "run"), folder, data, *arrays


def test_the_baselines_score_as_scikit_learn_does(blended):
    result, _, _, x, means, labels, _ = blended
    found = {name: scores["test"]["accuracy"] for name, scores in result["baselines"].items()}
    commonest = np.bincount(labels[SPLITS == "train"]).argmax()
    assert found["constant"] == pytest.approx(np.mean(labels[IS_TEST] == commonest))
    for name, inputs in (("own_features", x), ("neighbor_means", np.hstack([x, means]))):
        oracle = LogisticRegression().fit(inputs[SPLITS == "train"], labels[SPLITS == "train"])
        assert found[name] == pytest.approx(oracle.score(inputs[IS_TEST], labels[IS_TEST]), abs=0.025)
    assert found["neighbor_means"] > found["own_features"] + 0.2


def test_a_network_that_has_learned_nothing_is_blended_up_to_the_best_baseline(blended):
    result, folder, data, *_ = blended
    best = max(scores["val"]["accuracy"] for scores in result["baselines"].values())
    alone = lgcn_dist.train(data, SHORT, "model.linear_path=false", output=folder / "alone")
    assert result["val"]["accuracy"] >= best > alone["val"]["accuracy"] + 0.2
    assert result["blend"]["neighbor_means"] > 0 and "blend" not in alone
    assert result["still_improving"]


def test_predict_evaluate_and_the_module_all_give_the_blend(blended):
    result, folder, _, x, _, labels, edges = blended
    assert lgcn_dist.evaluate(folder / "run")["test"] == pytest.approx(result["test"])
    lgcn_dist.predict(folder / "run", output=folder / "out")
    chances = np.array(predicted(folder / "out")["probabilities"].to_pylist())
    assert np.mean(chances.argmax(1)[IS_TEST] == labels[IS_TEST]) == pytest.approx(result["test"]["accuracy"])
    logits = lgcn_dist.load_model(folder / "run")(torch.from_numpy(x), torch.from_numpy(edges))
    np.testing.assert_allclose(logits.softmax(1).detach(), chances, atol=1e-5)


def test_an_mlp_predicts_the_same_whatever_the_edges(blended):
    _, folder, data, *_ = blended
    lgcn_dist.train(data, "model.name=mlp", "train.steps=30", output=folder / "mlp")
    ring = pa.table({"src": np.arange(NODES).repeat(2), "dst": (np.arange(2 * NODES) + 7) % NODES})
    lgcn_dist.predict(folder / "mlp", output=folder / "own")
    lgcn_dist.predict(folder / "mlp", written(folder / "ring", {"edges": ring}), output=folder / "other")
    assert predicted(folder / "own") == predicted(folder / "other")
    assert len(predicted(folder / "own")["prediction"].unique()) == 3


def test_a_graph_gets_baselines_on_the_mean_of_its_nodes(tmp_path):
    data = written(tmp_path / "tables", graph_tables("regression", 200))
    result = lgcn_dist.train(data, SHORT, task="graph", output=tmp_path / "run")
    errors = {name: scores["val"]["rmse"] for name, scores in result["baselines"].items()}
    assert errors["own_features"] < 0.9 * errors["constant"] and "blend" not in result


def test_popularity_ranks_links_by_the_degree_of_their_destination(tmp_path):
    """Every held-out edge leads to the one hub, so only that hub can tie with it."""
    spokes = np.arange(1, 201)
    edges = {
        "src": np.r_[spokes, spokes[:-1]],
        "dst": np.r_[np.zeros(200, int), spokes[1:]],
        "split": ["train"] * 120 + ["val", "test"] * 40 + ["train"] * 199,
    }
    data = written(tmp_path / "tables", {"edges": pa.table(edges)})
    result = lgcn_dist.train(data, SHORT, "data.directed=true", task="link", output=tmp_path / "run")
    scores = result["baselines"]["popularity"]["test"]
    assert (scores["mrr"], scores["roc_auc"]) == (1, 1)


def test_lbfgs_solves_a_ridge_regression():
    random = torch.Generator().manual_seed(0)
    x, y = torch.randn(50, 8, generator=random) * torch.arange(1, 9), torch.randn(50, generator=random)

    def objective(point):
        errors = x @ point - y
        return float(errors @ errors + point @ point) / 2, x.T @ errors + point

    expected = torch.linalg.solve(x.T @ x + torch.eye(8), x.T @ y)
    torch.testing.assert_close(minimise(objective, torch.zeros(8), 50), expected, atol=5e-3, rtol=0)
