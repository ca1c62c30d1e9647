"""Settings that follow the graph, and the training methods that they switch on."""

import threading

import numpy as np
import pytest
import safetensors.numpy
import yaml

import lgcn_dist
from lgcn_dist.config import load_config
from lgcn_dist.jobs import recipes
from lgcn_dist.jobs.resume import plan_resume
from lgcn_dist.jobs.run_folder import RunFolder
from lgcn_dist.training import loader
from tests.graphs import best_weights, last_checkpoint, make_tables, vector_column, with_column, write_tables


def few_labels(folder, **sizes):
    nodes, edges = make_tables(600, 2000, **sizes)
    return write_tables(
        folder, with_column(nodes, "split", ["train"] * 9 + ["val", "test", None] * 197), edges
    )


def settled(data, folder, *settings):
    lgcn_dist.train(data, "train.steps=1", *settings, output=folder / "run")
    return yaml.safe_load((folder / "run" / "config.yaml").read_text())


def test_few_labels_get_smoothing_and_consistency_and_many_get_residual_layers(tmp_path, small_data):
    few, many = settled(few_labels(tmp_path), tmp_path / "few"), settled(small_data, tmp_path / "many")
    assert (
        few["train"]["consistency"] > 0 and few["sampler"]["unlabelled"] > 0 and not few["model"]["residual"]
    )
    assert many["train"]["consistency"] == many["sampler"]["unlabelled"] == 0 and many["model"]["residual"]
    assert (few["model"]["embedding"], many["model"]["embedding"]) == ("smoothed", "gcn")


def test_residual_layers_that_are_asked_for_replace_the_smoothing(tmp_path):
    assert settled(few_labels(tmp_path), tmp_path, "model.residual=true")["model"]["embedding"] == "gcn"


def test_the_smaller_values_of_row_scaling_get_less_weight_decay(tmp_path):
    data = few_labels(tmp_path)
    column, row = (settled(data, tmp_path / kind, f"model.scaling={kind}") for kind in ("column", "row"))
    assert 0 < 10 * row["train"]["weight_decay"] < column["train"]["weight_decay"]


def test_a_large_graph_gets_a_shallow_model_and_a_fanout(tmp_path, small_data, monkeypatch):
    monkeypatch.setattr(recipes, "_SMALL_GRAPH_EDGES", 100)
    config = settled(small_data, tmp_path)
    assert (config["model"]["hops"], config["sampler"]["fanout"]) == (1, [15, 10])


def test_a_graph_of_many_nodes_and_few_edges_gets_a_shallow_model(tmp_path, small_data, monkeypatch):
    monkeypatch.setattr(recipes, "_COMPACT_GRAPH_NODES", 100)
    config = settled(small_data, tmp_path)
    assert (config["model"]["hops"], config["sampler"]["fanout"]) == (1, None)


def test_given_settings_stay_and_the_rest_fit_them(tmp_path):
    given = "model.dropout=0", "sampler.fanout=4,4,4", "train.eval_every=1000000000"
    config = settled(few_labels(tmp_path), tmp_path, *given)
    assert [value for key, value in config["model"].items() if key.endswith("dropout")] == [0] * 4
    assert (config["model"]["hops"], config["train"]["consistency"]) == (2, 0)


def test_unlabelled_seeds_keep_within_the_bound_and_resume_bit_for_bit(tmp_path, monkeypatch):
    sizes, real = [], loader.Batcher.batch

    def record(self, seeds, subgraph):
        is_a_step = threading.current_thread() is not threading.main_thread()  # or it is for a baseline
        sizes.append(
            (is_a_step and len(seeds.targets), len(set(seeds.nodes)), len(seeds.nodes), len(subgraph.n_id))
        )
        return real(self, seeds, subgraph)

    monkeypatch.setattr(loader.Batcher, "batch", record)
    settings = few_labels(tmp_path), "sampler.batch_size=9", "sampler.max_nodes=160", "train.steps=12"
    lgcn_dist.train(*settings, output=tmp_path / "unbroken")
    lgcn_dist.train(*settings, "train.steps=5", output=tmp_path / "resumed")
    lgcn_dist.train(*settings, output=tmp_path / "resumed")
    assert last_checkpoint(tmp_path / "resumed").weights == last_checkpoint(tmp_path / "unbroken").weights
    assert all(
        9 < distinct == seeds <= 19 and nodes <= 160 for labelled, distinct, seeds, nodes in sizes if labelled
    )


def test_the_consistency_loss_sees_no_label_outside_the_training_split(tmp_path):
    nodes, edges = make_tables(600, 2000)
    nodes = with_column(nodes, "split", ["train"] * 9 + ["test"] * 591)
    for name, labels in (("true", nodes["label"]), ("wrong", np.r_[nodes["label"][:9], [0] * 591])):
        tables = write_tables(tmp_path / name, with_column(nodes, "label", labels), edges)
        lgcn_dist.train(tables, "train.steps=5", output=tmp_path / name)
    lgcn_dist.train(tables, "train.steps=5", "train.consistency=0", output=tmp_path / "without")
    assert (
        best_weights(tmp_path / "true")
        == best_weights(tmp_path / "wrong")
        != best_weights(tmp_path / "without")
    )


def test_the_saved_weights_are_the_moving_average_of_the_trained_ones(tmp_path, small_data):
    def weights(run):
        return safetensors.numpy.load(last_checkpoint(tmp_path / run).weights.network)["stages.1.weight"]

    expected = 0
    for step in range(4):
        lgcn_dist.train(small_data, f"train.steps={step + 1}", "train.averaging=0", output=tmp_path / "plain")
        lgcn_dist.train(
            small_data, f"train.steps={step + 1}", "train.averaging=0.2", output=tmp_path / "averaged"
        )
        share = max(0.8, 9 / (10 + step))
        expected = expected + share * (weights("plain") - expected) if step else weights("averaged")
    np.testing.assert_allclose(weights("averaged"), expected, atol=1e-6)
    assert np.abs(weights("averaged") - weights("plain")).max() > 1e-4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["train.consistency=1", "task=link"], "for nodes with one class"),
        (["sampler.unlabelled=5", "train.consistency=0"], "needs train.consistency"),
        (
            ["data.columns.features=[]", "model.degree_features=false", "model.node_embedding=0"],
            "no features",
        ),
    ],
)
def test_methods_that_do_not_apply_are_refused(tmp_path, small_data, settings, message):
    with pytest.raises(lgcn_dist.InputError, match=message):
        lgcn_dist.train(small_data, *settings, output=tmp_path)


def test_the_race_overrules_the_sizes_where_neighbours_mislead_and_its_choice_is_kept(tmp_path):
    """Few labels suggest smoothing, but these edges are random."""
    random = np.random.default_rng(0)
    nodes, edges = make_tables(600, 2000)
    x = np.eye(3)[nodes["label"]] + 0.3 * random.normal(size=(600, 3))
    nodes = with_column(nodes, "features", vector_column(x))
    nodes = with_column(nodes, "split", ["train"] * 30 + ["val", "test", None] * 190)
    data = write_tables(
        tmp_path / "tables", nodes, with_column(edges, "dst", random.permutation(edges["dst"]))
    )
    assert settled(data, tmp_path / "short")["model"]["embedding"] == "smoothed"
    result = lgcn_dist.train(data, "train.patience=10", output=tmp_path / "raced")
    saved = yaml.safe_load((tmp_path / "raced" / "config.yaml").read_text())
    assert (saved["model"]["embedding"], saved["model"]["residual"]) == ("gcn", True)
    # The race leaves no trace but its choice.
    assert lgcn_dist.train(tmp_path / "raced" / "config.yaml", output=tmp_path / "again") == result


def test_a_run_whose_rate_has_fallen_resumes_bit_for_bit(tmp_path, small_data):
    settings = (
        small_data,
        {"train": {"lr": 0.1, "lr_decay": 0.5, "eval_every": 1, "patience": None, "steps": 40}},
    )
    lgcn_dist.train(*settings, "model.name=gcn", output=tmp_path / "unbroken")
    for steps in (30, 40):
        lgcn_dist.train(*settings, "model.name=gcn", f"train.steps={steps}", output=tmp_path / "resumed")
    resumed, unbroken = (last_checkpoint(tmp_path / name) for name in ("resumed", "unbroken"))
    assert resumed.weights == unbroken.weights and resumed.state.lr_share == unbroken.state.lr_share < 1


def test_a_given_address_of_auto_outlasts_a_resume(tmp_path, small_data):
    lgcn_dist.train(small_data, "train.steps=1", output=tmp_path)
    run, later = RunFolder(str(tmp_path)), load_config(small_data, "train.steps=2", "cluster.address=auto")
    assert plan_resume(run, later, run.record().fingerprint)[0].cluster.address == "auto"


@pytest.mark.parametrize("split", ["split", None])
def test_a_last_step_that_diverges_leaves_no_model(tmp_path, split):
    nodes, edges = make_tables()
    nodes = nodes if split else with_column(nodes, "split", ["train"] * len(nodes))
    data = write_tables(tmp_path / "tables", nodes, edges)
    with pytest.raises(lgcn_dist.LgcnError, match=r"NaN|finite"):
        lgcn_dist.train(data, "model.name=gcn", "train.steps=1", "train.lr=1e30", output=tmp_path / "run")
    assert not list((tmp_path / "run").glob("model/*/*"))
