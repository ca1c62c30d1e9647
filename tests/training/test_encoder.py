"""The encoder's output, against the same rules written plainly in numpy."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from lgcn_dist.config import Config, ModelConfig
from lgcn_dist.nn.features import Linear, SparseFeatures
from lgcn_dist.training.encoder import Encoder
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.preprocessing import Preprocessing
from tests.graphs import prepared, reading, vector_column, write_tables

NODES, EPOCH = 200, 1_700_000_000
NUMBERS = ["age", "vector", "member", "constant", "time"]
CATEGORIES = ["city", "zip"]


def warehouse(seed, density, cities=("Lyon", "Oslo", None)):
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(NODES, 70)) * (random.random((NODES, 70)) < density)
    return pa.table(
        {
            "id": np.arange(NODES),
            "label": np.arange(NODES) % 2,
            "age": pa.array(random.integers(0, 90, NODES), mask=random.random(NODES) < 0.2),
            "city": [cities[place] for place in random.integers(len(cities), size=NODES)],
            "vector": vector_column(vectors),
            "member": pa.array(random.random(NODES) < 0.5, mask=random.random(NODES) < 0.1),
            "zip": random.choice([9, 10115, 90210], NODES),
            "constant": np.full(NODES, 0.1),
            "time": EPOCH + 50 * seed + random.integers(100, size=NODES),
        }
    )


def prepare(folder, nodes, *settings, features=None):
    columns = {"features": features or nodes.column_names[2:]}
    columns["categorical"] = [name for name in columns["features"] if name == "zip"]
    tables = write_tables(folder, nodes, pa.table({"src": [0], "dst": [1]}))
    return prepared(tables, {"output": folder, "data.columns": columns, "data.partitions": 2}, *settings)


def encode(graph, preprocessing):
    """The features of all nodes, and their matrix in the order of the ids."""
    with reading(graph) as reader:
        nodes = np.arange(NODES, dtype=np.int32)
        nodes = nodes[np.argsort(reader.ids(nodes))]
        model = ModelConfig(degree_features=False, node_embedding=0)
        card = ModelCard.fit(Config(model=model), graph).model_copy(update={"preprocessing": preprocessing})
        x = Encoder(reader, card, torch.device("cpu")).read(reader, nodes).x
    identity = Linear(preprocessing.width, preprocessing.width, bias=False).requires_grad_(False)
    torch.nn.init.eye_(identity.weight)
    return x, identity(x).numpy()


def numbers_of(nodes):
    return np.column_stack([np.array(nodes[name].to_pylist(), float) for name in NUMBERS])


def one_hot(fitted, nodes):
    return [
        [str(value) == known for value in nodes[name].to_pylist()]
        for name in CATEGORIES
        for known in sorted(set(map(str, fitted[name].drop_null().to_pylist())))
    ]


def oracle(fitted, nodes, scaling, sparse):
    seen, numbers = numbers_of(fitted), numbers_of(nodes)
    flags = np.isnan(numbers[:, np.isnan(seen).any(axis=0)])
    if scaling == "column" and sparse:
        origin = np.where(np.arange(seen.shape[1]) == seen.shape[1] - 1, seen[:, -1].min(), 0)
        numbers = (numbers - origin) / np.nanmax(np.abs(seen - origin), axis=0)
    elif scaling == "column":
        deviation = np.nanstd(seen, axis=0)
        numbers = (numbers - np.nanmean(seen, axis=0)) / np.where(deviation < 1e-12, np.inf, deviation)
    numbers = np.nan_to_num(numbers)
    if scaling == "row":
        numbers /= np.abs(numbers).sum(axis=1, keepdims=True)
    return np.column_stack([numbers, flags, *one_hot(fitted, nodes)])


@pytest.mark.parametrize("scaling", ["column", "row", "none"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("density", [0.05, 0.9])
def test_mixed_columns_are_encoded_as_numpy_would(tmp_path, density, precision, scaling):
    nodes = warehouse(0, density)
    graph = prepare(tmp_path, nodes, f"data.precision={precision}")
    assert graph.manifest.features.sparse == (density < 0.2)
    _, matrix = encode(graph, Preprocessing.fit(graph.manifest.features, scaling))
    tolerance = 1e-5 if precision == "fp32" else 2e-3
    expected = oracle(nodes, nodes, scaling, density < 0.2)
    np.testing.assert_allclose(matrix, expected, rtol=tolerance, atol=tolerance * (scaling == "column"))


@pytest.mark.parametrize("scaling", ["column", "row", "none"])
@pytest.mark.parametrize("later_density", [0.05, 0.9])
@pytest.mark.parametrize("density", [0.05, 0.9])
def test_a_later_graph_is_encoded_by_what_was_fitted_on_the_first(tmp_path, density, later_density, scaling):
    first, later = warehouse(0, density), warehouse(1, later_density, cities=("Bern", "Oslo", "", None))
    # Nulls in a column that had none get no flag.
    later = later.set_column(7, "constant", pa.array([0.3, None] * (NODES // 2)))
    preprocessing = Preprocessing.fit(prepare(tmp_path / "first", first).manifest.features, scaling)
    _, matrix = encode(prepare(tmp_path / "later", later), preprocessing)
    expected = oracle(first, later, scaling, density < 0.2)
    np.testing.assert_allclose(matrix, expected, rtol=1e-5, atol=1e-5 * (scaling == "column"))


def test_categories_alone_are_one_hot(tmp_path):
    nodes = warehouse(0, 1)
    graph = prepare(tmp_path, nodes, features=CATEGORIES)
    x, matrix = encode(graph, Preprocessing.fit(graph.manifest.features, "column"))
    assert x.dense is None
    np.testing.assert_array_equal(matrix.T, one_hot(nodes, nodes))


@pytest.mark.parametrize(
    ("scaling", "features"),
    [("column", ["vector", "time"]), ("column", ["vector"]), ("row", ["vector"]), ("none", ["vector"])],
)
def test_sparse_features_reach_the_first_layer_sparse(tmp_path, scaling, features):
    graph = prepare(tmp_path, warehouse(0, 0.01), features=features)
    x, matrix = encode(graph, Preprocessing.fit(graph.manifest.features, scaling))
    assert isinstance(x, SparseFeatures) and x.dense is None
    assert sum(len(part.values) for part in x.sparse) == np.count_nonzero(matrix) > 0
    assert np.isfinite(matrix).all()  # many rows are all zero


def test_reading_does_not_change_the_stored_features(tmp_path):
    graph = prepare(tmp_path, warehouse(0, 1))
    preprocessing = Preprocessing.fit(graph.manifest.features, "column")
    np.testing.assert_array_equal(encode(graph, preprocessing)[1], encode(graph, preprocessing)[1])
