import numpy as np
import pyarrow as pa
import pytest
import torch

import lgcn_dist
from lgcn_dist import InputError
from tests.graphs import make_tables, matrix_of, vector_column, with_column
from tests.task_tables import graph_tables, link_tables, node_tables, predicted, written


def trained(folder, tables, settings, **options):
    """The model, and what `predict` wrote."""
    run = folder / "run"
    lgcn_dist.train(written(folder, tables), "train.steps=3", "cluster.threads=1", settings, output=run)
    lgcn_dist.predict(run, output=folder / "out", **options)
    return lgcn_dist.load_model(run), predicted(folder / "out")


def edge_index_of(edges):
    return torch.tensor(np.stack([edges["src"], edges["dst"]]))


def assert_close(ours, column):
    np.testing.assert_allclose(ours.detach(), np.array(column.to_pylist()), rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("directed", [False, True])
def test_it_equals_predict_on_edges_that_repeat_and_loop(directed, tmp_path):
    nodes, edges = make_tables()
    nodes = with_column(nodes, "label", np.arange(300) % 30 == 0)  # rare, so the logits are corrected
    model, predictions = trained(tmp_path, {"nodes": nodes, "edges": edges}, {"data.directed": directed})
    x, edge_index = torch.tensor(matrix_of(nodes["features"]), requires_grad=True), edge_index_of(edges)
    assert model.classes == [False, True] and not model.training
    assert_close(model(x, edge_index).softmax(1), predictions["probabilities"])
    model(x, edge_index)[0, 0].backward()
    assert x.grad.any() and all(weight.grad is not None for weight in model.parameters())
    with pytest.raises(InputError, match=r"x of shape \(300, 8\), and got \(300, 7\)"):
        model(x[:, 1:], edge_index)


@pytest.mark.parametrize("scaling", ["column", "row"])
def test_mixed_columns_edge_values_and_a_logarithmic_target(scaling, tmp_path):
    tables, rows = node_tables("regression"), np.arange(300)
    columns = {
        "kind": pa.array(["a", "b", None] * 100),
        "joined": pa.array(1_700_000_000 + rows, mask=rows % 7 == 0),
        "words": vector_column(np.eye(300, 100)),
    }
    for name, values in columns.items():
        tables["nodes"] = with_column(tables["nodes"], name, values)
    settings = {
        "data": {
            "columns": {"features": [*columns, "features"], "weight": "weight"},
            "target_transform": "log",
        },
        "model": {"name": "mpnn", "scaling": scaling},
    }
    (model, predictions), edges = trained(tmp_path, tables, settings), tables["edges"]
    x, edge_index = model.features(tables["nodes"].to_pandas()), edge_index_of(edges)
    attr, weight = torch.tensor(matrix_of(edges["edge_features"])), torch.tensor(np.array(edges["weight"]))
    assert_close(model(x, edge_index, attr, weight), predictions["prediction"])
    with pytest.raises(InputError, match="edge_weight"):
        model(x, edge_index, attr)
    with pytest.raises(InputError, match="no column 'kind'"):
        model.features(tables["nodes"].drop_columns("kind"))


def test_features_are_read_as_in_training_with_dates_and_in_any_letter_case(tmp_path):
    nodes, edges = make_tables()
    nodes = with_column(nodes, "Joined", pa.array(np.datetime64("2024-01-01") + np.arange(300)))
    nodes = with_column(nodes, "seen", pa.array(np.datetime64("2024-01-01T08:00:00") + 999 * np.arange(300)))
    settings = {"data.columns.features": ["features", "joined", "seen"]}
    model, predictions = trained(tmp_path, {"nodes": nodes, "edges": edges}, settings)
    assert_close(model(model.features(nodes), edge_index_of(edges)).softmax(1), predictions["probabilities"])
    with pytest.raises(InputError, match="ragged vectors, whose length is not 8, in 300 rows"):
        model.features(with_column(nodes, "features", vector_column(np.ones((300, 7)))))
    with pytest.raises(InputError, match="other types"):
        model.features(with_column(nodes, "features", np.ones(300)))


def test_links_with_learned_vectors_also_for_new_nodes(tmp_path):
    edges = link_tables()["edges"].select(["src", "dst"])
    later = pa.concat_tables([edges, pa.table({"src": [200], "dst": [0]})])
    tomorrow = written(tmp_path / "tomorrow", {"edges": later})
    model, scores = trained(
        tmp_path, {"edges": edges}, {"task": "link"}, pairs=tomorrow["data.edges"], **tomorrow
    )
    x, edge_index = torch.empty(201, 0), edge_index_of(later)
    vectors = model(x, edge_index, ids=range(201))
    assert_close(model.score(vectors, edge_index_of(scores)).sigmoid(), scores["score"])
    with pytest.raises(InputError, match="Give ids"):
        model(x, edge_index)


def test_graphs_with_several_labels(tmp_path):
    tables = graph_tables("multilabel")
    model, predictions = trained(tmp_path, tables, {"task": "graph", "model.name": "sage"})
    nodes = tables["nodes"].sort_by("id")
    x, batch, edge_index = (
        model.features(nodes),
        torch.tensor(np.array(nodes["graph_id"])),
        edge_index_of(tables["edges"]),
    )
    assert_close(model(x, edge_index, batch=batch).sigmoid(), predictions["probabilities"])
    with pytest.raises(InputError, match="ascending"):
        model(x, edge_index, batch=batch.flip(0))
