import numpy as np
import pyarrow as pa
import pytest
import torch
from torch_geometric.nn import GraphSAGE

import lgcn_dist
from lgcn_dist import InputError
from tests.graphs import make_tables, matrix_of, vector_column, with_column
from tests.task_tables import in_split, node_tables

NODES, EDGES = make_tables()


@pytest.fixture(scope="module")
def settings(small_data, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return small_data | {"data.store": store, "data.partitions": 2, "sampler.batch_size": 32}


def seeds_of(loader):
    return [batch.ids[: batch.batch_size].tolist() for batch in loader]


def test_a_batch_holds_the_users_rows_and_edges_with_seeds_first(settings):
    links = {pair for ends in zip(*EDGES.to_pydict().values(), strict=True) for pair in (ends, ends[::-1])}
    with lgcn_dist.loader(settings, "model.scaling=none", sampler={"fanout": [3, 2, 1]}) as loader:
        for batch in loader:
            assert batch.validate() and len(batch.n_id.unique()) == len(batch.x)
            assert np.array_equal(batch.x, matrix_of(NODES["features"])[batch.ids])
            assert np.array_equal(batch.y, np.array(NODES["label"])[batch.ids[: batch.batch_size]])
            assert set(map(tuple, batch.ids[batch.edge_index].T.tolist())) <= links
            assert batch.edge_index[1].bincount().max() == 3
    with pytest.raises(InputError, match="closed"):
        iter(loader)


def test_without_bounds_a_pyg_model_gives_the_seeds_their_whole_graph_output(settings):
    model = GraphSAGE(8, 4, 2)
    (whole,) = lgcn_dist.loader(settings, "sampler.batch_size=300", split=None)
    expected = model(whole.x, whole.edge_index)[whole.ids.argsort()]
    for batch in lgcn_dist.loader(settings, split="val"):
        seeds = slice(batch.batch_size)
        torch.testing.assert_close(model(batch.x, batch.edge_index)[seeds], expected[batch.ids[seeds]])


@pytest.mark.parametrize("split", ["train", "test"])
def test_ranks_take_equally_many_steps_and_each_seed_once(settings, split):
    loaders = [lgcn_dist.loader(settings, split=split, rank=rank, world_size=2) for rank in range(2)]
    first, second = map(seeds_of, loaders)
    assert len(first) == len(second) == len(loaders[0]) > 1
    assert sorted(np.concatenate(first + second)) == list(np.flatnonzero(in_split(NODES, split)))


def test_batches_follow_from_the_seed_and_the_epoch(settings):
    loader, again, other = (lgcn_dist.loader(settings, "sampler.fanout=2", seed=seed) for seed in (0, 0, 1))
    first, second = seeds_of(loader), list(loader)
    again.set_epoch(1)
    assert all(
        a.edge_index.equal(b.edge_index) and a.ids.equal(b.ids) for a, b in zip(again, second, strict=True)
    )
    assert seeds_of(second) != first != seeds_of(other)


def test_sparse_features_categories_string_ids_and_edge_values(tmp_path):
    tables = node_tables("multilabel")
    nodes, edges, x = tables["nodes"], tables["edges"], np.eye(300, 100, dtype=np.float32)
    nodes = with_column(with_column(nodes, "features", vector_column(x)), "kind", ["a", "b"] * 150)
    nodes = with_column(nodes, "id", nodes["id"].cast(pa.string()))
    for end in ("src", "dst"):
        edges = with_column(edges, end, edges[end].cast(pa.string()))
    data = {"nodes": nodes, "edges": edges, "columns": {"features": ["features", "kind"], "weight": "weight"}}
    (batch,) = loader = lgcn_dist.loader("model.scaling=none", data=data, output=tmp_path)
    rows = list(map(int, batch.ids))
    assert np.array_equal(batch.x, np.hstack([x, np.tile(np.eye(2), (150, 1))])[rows])
    labels = [[loader.classes[place] for place in flags.nonzero()] for flags in batch.y]
    assert labels == nodes["label"].take(rows[: batch.batch_size]).to_pylist()
    assert batch.edge_attr.shape == (batch.num_edges, 4) and batch.edge_weight.shape == (batch.num_edges,)


def test_inductive_training_batches_hold_no_held_out_node(settings):
    reached = torch.cat([batch.ids for batch in lgcn_dist.loader(settings, "data.inductive=true")])
    assert in_split(NODES, "train")[reached].all()


@pytest.mark.parametrize("bad", [{"split": "valid"}, {"rank": 1}, {"task": "link"}])
def test_bad_arguments_are_named(settings, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        lgcn_dist.loader(settings, **bad)
