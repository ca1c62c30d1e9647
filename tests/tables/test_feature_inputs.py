"""Tags, words, many categories and dates: each gives inputs from which a linear model learns."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import lgcn_dist
from lgcn_dist.interop.preprocessor import Preprocessor
from lgcn_dist.tables.tokens import hash_words
from tests.encoding import Encoding, unexplained
from tests.tables.helpers import probabilities

ROWS = 1200
RANDOM = np.random.default_rng(0)
PICKS = RANDOM.integers(30, size=(ROWS, 4))
HAS_FIRST = (PICKS < 5).any(axis=1)  # a row has one of five telling items
DAYS = 19_000 + RANDOM.integers(24 * 1000, size=ROWS) / 24
MOMENTS = pd.to_datetime((24 * DAYS).round().astype(int), unit="h")
IS_TELLING = np.array([len(set(row[row < 5])) for row in PICKS])


def words_of(*texts):
    offsets, hashes = hash_words(pa.array(texts), "text", 100)
    return [set(own.tolist()) for own in np.split(hashes, offsets[1:-1])]


def test_words_are_split_in_any_script():
    plain, loud, other, empty, null = words_of(
        "café привет 42", "ПРИВЕТ,\tCAFE\u0301! (４２) café", "cafe", "…", None
    )
    assert plain == loud and len(plain) == 3 and not plain & other
    assert empty == null == set()
    sentence, word, backwards, hindi, emoji = words_of("我喜欢猫。", "喜欢", "欢喜", "हिन्दी भाषा", "ok👍")
    assert word < sentence and not backwards < sentence
    assert (len(sentence), len(hindi), len(emoji)) == (7, 2, 2)


def test_the_hashes_that_stored_models_know_never_change():
    assert words_of("graph", "图形") == [{11547886}, {3629257, 5439562, 14312783}]


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        ([[f"tag {item}" for item in row] for row in PICKS], []),
        ([str([f"tag {item}" for item in row]) for row in PICKS], []),
        ([sorted(set(row)) for row in PICKS.tolist()], ["data.columns.categorical=x"]),
        (
            [f"No. x{n}: " + ", ".join(f"w{item}" for item in row) for n, row in enumerate(PICKS)],
            ["data.columns.text=x"],
        ),
    ],
    ids=["tags", "tags as text", "lists of ids", "words"],
)
def test_each_item_of_a_list_or_a_text_is_an_input(tmp_path, values, settings):
    found = Encoding(tmp_path, {"x": values}, *settings)
    assert found.x.shape[1] <= 32 and found.features.dense is None
    assert unexplained(found.x, IS_TELLING) < 1e-3


def test_a_column_that_is_named_as_text_or_categorical_is_a_feature(tmp_path):
    columns = {"a": DAYS, "b": ["some words"] * ROWS, "c": PICKS[:, 0]}
    settings = "data.columns.features=a", "data.columns.text=b", "data.columns.categorical=c"
    layout = Encoding(tmp_path, columns, *settings).card.preprocessing.columns
    assert [column[:2] for column in layout] == [("a", "number"), ("c", "category"), ("b", "words")]


def test_rare_and_new_categories_share_an_input(tmp_path):
    shops = np.where(np.arange(ROWS) % 5, PICKS[:, 0], 100 + np.arange(ROWS))
    first = Encoding(tmp_path / "first", {"shop": [f"shop {shop}" for shop in shops]})
    assert first.x.shape[1] == 31
    assert unexplained(first.x, np.where(shops < 100, shops % 3, 5)) < 1e-3
    later = Encoding(tmp_path / "later", {"shop": ["new", f"shop {shops[1]}", None]}, like=first)
    np.testing.assert_array_equal(later.x, [first.x[0], first.x[1], 0 * first.x[0]])


def test_more_categories_than_can_be_listed_are_hashed_into_bounded_inputs(tmp_path, monkeypatch):
    columns = {"shop": [f"shop {shop}" for shop in PICKS[:, 0]], "size": np.where(HAS_FIRST, "S", "L")}
    listed = Encoding(tmp_path / "listed", columns)
    monkeypatch.setattr("lgcn_dist.graph.build.tally.MAX_CATEGORIES", 10)
    hashed = Encoding(tmp_path / "hashed", columns, "data.partitions=2")
    assert hashed.graph.manifest.features.vocabularies == [["L", "S"]]
    assert unexplained(hashed.x, PICKS[:, 0] % 3 + HAS_FIRST) < 1e-3
    np.testing.assert_array_equal(Encoding(tmp_path / "hashed", columns, like=listed).x, listed.x)
    np.testing.assert_array_equal(Encoding(tmp_path / "listed", columns, like=hashed).x, hashed.x)
    monkeypatch.setattr("lgcn_dist.training.preprocessing.MOST_TOKEN_INPUTS", 16)
    assert Encoding(tmp_path / "hashed", columns).x.shape[1] == 2 + 16


def test_weekday_month_and_hour_carry_over_to_later_dates(tmp_path):
    def effect(moments):
        return np.array(1.0 * (moments.day_of_week >= 5) + (moments.month == 12) + (moments.hour == 10))

    first, later_moments = Encoding(tmp_path / "first", {"at": MOMENTS}), MOMENTS + pd.Timedelta(days=5000)
    later = Encoding(tmp_path / "later", {"at": later_moments}, like=first)
    weights = np.linalg.lstsq(first.x.astype(float), effect(MOMENTS), rcond=1e-5)[0]
    assert np.abs(later.x @ weights - effect(later_moments)).max() < 0.01


def test_dates_after_those_of_the_training_rows_look_like_the_last_of_them(tmp_path):
    days = np.arange(ROWS, dtype=np.int32) // 10
    split = np.where(days < 70, "train", "test")
    found = Encoding(tmp_path, {"day": pa.array(days, pa.date32()), "split": split})
    assert [cycle.part for cycle in found.card.preprocessing.cycles] == ["weekday"]
    np.testing.assert_array_equal(found.x[days % 7 == 6][90:], found.x[[690] * 80])


def test_the_plain_module_gives_the_same_inputs(tmp_path):
    columns = {
        "tags": [[f"tag {item}" for item in row] if row[0] else None for row in PICKS],
        "at": pa.array(MOMENTS, mask=HAS_FIRST),
        "city": np.where(HAS_FIRST, "Oslo", "Lyon"),
        "note": [" ".join(f"w{word}" for word in range(row[0])) for row in PICKS],
        "bag": list(np.eye(ROWS, 100)),
    }
    found = Encoding(tmp_path, columns, "data.columns.text=note")
    module = Preprocessor(found.card.preprocessing)
    torch.testing.assert_close(
        module(module.matrix_of(found.nodes)), torch.tensor(found.x), atol=1e-4, rtol=0
    )


def test_a_model_learns_from_every_kind_of_column_of_its_edges(jobs):
    """Each node has one edge, whose columns spell the node's label in binary."""
    labels = RANDOM.integers(16, size=ROWS)
    bits = labels[:, None] >> np.arange(4) & 1
    nodes = pa.table({"id": np.arange(ROWS), "label": labels, "features": np.zeros(ROWS)})
    columns = {
        "type": np.where(bits[:, 0], "call", "mail"),
        "tags": [
            [f"tag {pick}", *["urgent"] * bit] for pick, bit in zip(PICKS[:, 0], bits[:, 1], strict=True)
        ],
        "note": [f"Order x{row}{', refund' * bit}" for row, bit in enumerate(bits[:, 2])],
        "day": pa.array((7 * PICKS[:, 1] + 3 * bits[:, 3]).astype(np.int32), pa.date32()),
    }
    edges = pa.table(
        {"src": np.roll(np.arange(ROWS), 1), "dst": np.arange(ROWS), "weight": 1 + PICKS[:, 2]} | columns
    )
    data = {
        "columns": {"edge_features": list(columns), "text": ["note"], "weight": "weight"},
        "directed": True,
    }
    model = {"name": "mpnn", "num_layers": 1, "scaling": "robust", "dropout": 0, "degree_features": False}
    run, result = jobs.train({"data": data, "model": model}, "train.steps=80", nodes=nodes, edges=edges)
    assert result["test"]["accuracy"] > 0.95

    module, index = lgcn_dist.load_model(run), torch.tensor(np.array([edges["src"], edges["dst"]]))
    logits = module(
        module.features(nodes), index, module.edge_features(edges), torch.tensor(1.0 + PICKS[:, 2])
    )
    np.testing.assert_allclose(logits.softmax(1).detach(), probabilities(jobs.predict(run)), atol=1e-4)
    assert "data.repeats=keep" in jobs.refusal(
        {"data": data, "model": model}, "data.repeats=sum", nodes=nodes, edges=edges
    )
