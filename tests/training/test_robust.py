"""`model.scaling=robust`, judged by what least squares can learn from the inputs that it gives."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from lgcn_dist.interop.preprocessor import Preprocessor
from lgcn_dist.training.curves import LIMIT
from tests.encoding import Encoding, unexplained
from tests.graphs import vector_column

ROWS = 2000
RANDOM = np.random.default_rng(0)
NORMAL, UNIFORM = RANDOM.normal(size=ROWS), RANDOM.random(ROWS)
WIDE = RANDOM.normal(size=(ROWS, 40))
ONE, THIRD = np.arange(ROWS) == 7, np.arange(ROWS) % 3 == 0


def test_well_behaved_columns_are_standardised_and_heavy_tails_keep_their_order(tmp_path):
    columns = {"normal": 5 + 3 * NORMAL, "uniform": UNIFORM, "flag": THIRD, "heavy": np.exp(4 * NORMAL)}
    x = Encoding(tmp_path, columns).x
    for place, values in enumerate([NORMAL, UNIFORM, THIRD]):
        assert np.abs(x[:, place] - (values - values.mean()) / values.std()).mean() < 0.02
    assert (np.diff(x[np.argsort(NORMAL), 3]) >= 0).all()
    assert np.corrcoef(x[:, 3], NORMAL)[0, 1] > 0.9


@pytest.mark.parametrize("rows", [ONE, THIRD, ~THIRD], ids=["one", "a third", "most"])
def test_sentinels_leave_the_other_rows_linear(tmp_path, rows):
    clean = [NORMAL, NORMAL, NORMAL, UNIFORM, np.floor(90 * UNIFORM), THIRD[::-1] ^ (UNIFORM < 0.5)]
    columns = [
        np.where(rows, *pair) for pair in zip([999999, -9999, 3e38, -1, -1, 999999], clean, strict=True)
    ]
    wide = np.column_stack([*columns, WIDE])
    x = Encoding(
        tmp_path, {f"c{i}": column for i, column in enumerate(columns)} | {"wide": vector_column(wide)}
    ).x
    assert np.abs(x).max() <= LIMIT
    for place, values in enumerate(clean * 2):
        assert unexplained(x[~rows, place], values[~rows]) < 0.01
        assert x[~rows, place].std() > 0.4
        assert rows is ONE or not x[rows, place].any()


def test_round_amounts_in_a_heavy_tail_are_no_sentinels(tmp_path):
    amounts = np.where(UNIFORM < 0.05, 20, np.exp(2 * NORMAL))
    assert (np.diff(Encoding(tmp_path, {"amount": amounts}).x[np.argsort(amounts), 0]) >= 0).all()


def test_flags_let_a_linear_model_follow_a_bend_and_few_labels_get_none(tmp_path):
    many = Encoding(tmp_path / "many", {"a": NORMAL, "b": UNIFORM})
    assert unexplained(many.x, np.abs(NORMAL) + np.sin(9 * UNIFORM)) < 0.02
    few = Encoding(
        tmp_path / "few", {"a": NORMAL, "b": UNIFORM, "label": pa.array(THIRD, mask=UNIFORM > 0.02)}
    )
    assert few.x.shape[1] == 2


def test_wide_normal_vectors_are_read_in_place_unless_a_number_needs_clipping(tmp_path):
    first = Encoding(tmp_path / "first", {"features": vector_column(WIDE)})
    np.testing.assert_allclose(first.x, (WIDE - WIDE.mean(0)) / WIDE.std(0), atol=1e-5)
    later = Encoding(
        tmp_path / "later", {"features": vector_column(np.where(ONE[:, None], -3e38, WIDE))}, like=first
    )
    assert (first.is_in_place, later.is_in_place) == (True, False)
    np.testing.assert_array_equal(later.x, np.where(ONE[:, None], -LIMIT, first.x))


def test_a_narrow_vector_gets_flags_unless_it_is_an_embedding(tmp_path):
    assert Encoding(tmp_path / "embedding", {"features": vector_column(WIDE[:, :8])}).is_in_place
    row = Encoding(tmp_path / "row", {"features": vector_column(np.column_stack([WIDE[:, :7], THIRD]))})
    assert unexplained(row.x, np.abs(WIDE[:, 0])) < 0.1


def test_bags_of_words_stay_sparse_with_their_counts_damped(tmp_path):
    counts = np.random.default_rng(1).choice([0, 1, 3, 10**6], (ROWS, 100), p=[0.9, 0.08, 0.015, 0.005])
    found = Encoding(tmp_path, {"words": vector_column(counts), "age": 1.7e9 + NORMAL})
    assert found.features.dense is None
    np.testing.assert_allclose(found.x[:, :100], np.log2(1 + counts).clip(max=5), rtol=1e-6)
    assert unexplained(found.x[:, 100], NORMAL) < 0.01


@pytest.mark.parametrize(("density", "later_density"), [(0.05, 0.05), (0.05, 0.9), (0.9, 0.05)])
def test_the_plain_module_and_any_storage_give_the_same_inputs(tmp_path, density, later_density):
    def columns(density, stretch):
        random = np.random.default_rng(stretch)
        return {
            "amount": pa.array(np.where(THIRD, -9999, np.exp(stretch * NORMAL)), mask=UNIFORM < 0.1),
            "vector": vector_column(
                stretch**9 * random.normal(size=(ROWS, 70)) * (random.random((ROWS, 70)) < density)
            ),
            "time": 1_700_000_000 + stretch * np.arange(ROWS) + stretch,
            "constant": np.full(ROWS, stretch),
            "city": random.choice(["Lyon", "Oslo", "Bern"][: 1 + stretch], ROWS),
        }

    first = Encoding(tmp_path / "first", columns(density, 1))
    later = Encoding(tmp_path / "later", columns(later_density, 2), like=first)
    module = Preprocessor(first.card.preprocessing)
    for found in (first, later):
        torch.testing.assert_close(
            module(module.matrix_of(found.nodes)), torch.tensor(found.x), atol=1e-4, rtol=0
        )
        assert np.abs(found.x).max() <= LIMIT


def test_a_flag_that_the_sample_misses_is_still_an_input(tmp_path, monkeypatch):
    monkeypatch.setattr("lgcn_dist.graph.sample._SAMPLE_BYTES", 0)
    x = Encoding(tmp_path, {f"c{row}": np.arange(ROWS) == row for row in range(8)}).x
    assert (x[:8].diagonal() > 1).all()
