"""What label columns are taken to mean, from the table up to the checks before training."""

import json

import numpy as np
import pyarrow as pa
import pytest

from lgcn_dist import InputError
from lgcn_dist.config import load_config
from lgcn_dist.tables.labels import LabelSchema, read_labels
from lgcn_dist.tables.problems import BadRows
from tests.tables.label_columns import checked, summary_of

RANDOM, ROWS = np.random.default_rng(0), np.arange(600)
NAN = float("nan")
QUANTITY = RANDOM.normal(50, 5, 600)
FLAGS = (RANDOM.random((600, 4)) < 0.4).astype(int)


def cycled(*values):
    return [values[row % len(values)] for row in ROWS]


def marked(values, marker, rows=slice(None, None, 7)):
    values = list(values)
    values[rows] = [marker] * len(values[rows])
    return values


def flags_with(marker):
    return [
        [marker if (row + place) % 7 == 0 else int(flag) for place, flag in enumerate(FLAGS[row])]
        for row in ROWS
    ]


HEALTHY = {
    "ids from 0": RANDOM.permutation(np.arange(3000) % 300),
    "ids from 1, a few absent": RANDOM.zipf(1.3, 3000) % 150 + 1,
    "a few codes": cycled(200, 404, 500, 301),
    "thirty codes": cycled(*range(1000, 4000, 100)),
    "one example of each class in training": [row // 10 for row in range(300)],
    "0 and 255": cycled(0, 255),
    "regions": cycled("EU", "NA", "AS"),
    "named regions": cycled("Europe", "NA", "Asia"),
    "severities": cycled("None", "Mild", "Severe"),
    "lower-case severities": cycled("none", "mild", "severe"),
    "signs": cycled("+", "-"),
    "letters": cycled("a", "A", "b", "B"),
    "capped counts": cycled("1", "2", "3+"),
    "chromosomes": cycled("1", "2", "X", "Y"),
    "postcodes": cycled(*(f"0{code}" for code in range(1000, 1600, 10))),
    "intervals": cycled("(0, 10]", "(10, 20]", "(20, 30]"),
    "closed intervals": cycled("[0, 9]", "[10, 19]", "[20, 29]"),
    "places": cycled("Portland, OR", "Portland, ME", "Salem, OR", "Salem, MA", "Paris"),
    "phrases": cycled("good", "very good", "bad", "very bad"),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_classes_are_accepted(tmp_path, name):
    labels = checked(tmp_path, HEALTHY[name])
    assert (labels.kind, labels.classes) == ("classes", np.unique(HEALTHY[name]).tolist())


DOUBTFUL = {
    "unknown": (cycled("unknown", "1", "2"), "'unknown' in 200 rows.*data.unknown_labels=unknown"),
    "Unlabeled": (cycled("cat", "dog", " Unlabeled"), "' Unlabeled' in 200 rows"),
    "question marks": (cycled("cat", "dog", "?"), r"""unknown_labels="\['\?'\]\""""),
    "a word among numbers": (cycled("0", "1", "pending"), "unknown_labels=pending"),
    "pandas' nan": (cycled("Cat", "Dog", "nan"), "unknown_labels=nan"),
    "Python's None": (cycled("True", "False", "None"), "unknown_labels=None"),
    "-1 as text": (cycled("-1", "0", "1", "2"), "-1 beside 0..2"),
    "-1 only in test": (marked(cycled(0, 1, 2), -1, slice(4, None, 5)), "-1 beside 0..2 in 120 rows"),
    "255": (cycled(0, 1, 2, 255), "255 beside 0..2"),
    "counts": (RANDOM.lognormal(5, 1, 2000).astype(int), "looks like a quantity.*data.target=regression"),
    "counts as floats": (marked(RANDOM.geometric(0.02, 3000) * 1.0, NAN), "looks like a quantity"),
    "counts as text": (RANDOM.lognormal(5, 1, 2000).astype(int).astype(str), "looks like a quantity"),
    "counts in lists": (RANDOM.lognormal(5, 1, (2000, 1)).astype(int).tolist(), "out of its list"),
    "ages": (RANDOM.integers(18, 90, 2000), "72 distinct numbers from 18 to 89"),
    "numbers as text": (QUANTITY.round(1).astype(str), "numbers written as text"),
    "free text": ([f"ticket {row}" for row in ROWS], "ids or free text"),
    "letter case": (cycled("cat", "Cat", "dog"), "several spellings in 400 rows \\('Cat' and 'cat'\\)"),
    "spaces": (cycled("a", "a ", "b"), "several spellings"),
    "1 and 1.0": (cycled("1", "1.0", "2"), "several spellings"),
    "JSON lists": (cycled('["a", "b"]', '["c"]', '["d", "e"]'), "lists written as text"),
    "flags as text": ([json.dumps(row) for row in FLAGS.tolist()], "lists written as text"),
    "bars": (cycled("a", "b", "a|b", "b|c", "c"), "lists written as text"),
    "lists of yes and no": (np.where(FLAGS, "yes", "no").tolist(), "Write flags as 0 and 1"),
    "padded lists": (cycled([3, 7, -1], [4, 5, 6], [2, 3, -1]), "-1 beside 2..7"),
    "flags that are never 0": (np.where(FLAGS, 1, NAN).tolist(), "no flag that is 0"),
    "-999": (marked(QUANTITY, -999), "-999 in 86 rows.*data.unknown_labels=-999"),
    "-1 among amounts": (marked(QUANTITY, -1), "-1 in 86 rows"),
    "999999 in test": (marked(QUANTITY, 999999, slice(4, 5)), "999999 in 1 row"),
    "-999.9 in float32": (np.float32(marked(QUANTITY, -999.9)), "unknown_labels=-999.9\\."),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_labels_whose_meaning_is_in_doubt_are_refused(tmp_path, name):
    values, message = DOUBTFUL[name]
    with pytest.raises(InputError, match=message):
        checked(tmp_path, values)


def test_data_target_settles_a_doubt_but_not_that_about_minus_999(tmp_path):
    assert checked(tmp_path, cycled("unknown", "1"), "data.target=classes").classes == ["1", "unknown"]
    assert checked(tmp_path, marked(QUANTITY, -1), "data.target=regression").least == -1
    with pytest.raises(InputError, match="-999 in 86 rows"):
        checked(tmp_path, marked(QUANTITY.astype(int), -999), "data.target=regression")


@pytest.mark.parametrize(
    ("values", "clean", "unknown"),
    [
        (cycled("Unknown ", "1", "2", "?"), cycled(None, "1", "2", None), "unknown,?"),
        (cycled(-1, 0, 1), cycled(None, 0, 1), -1),
        (cycled(-1.0, 0.0, NAN, 1.0), cycled(None, 0.0, None, 1.0), ["-1", "none"]),
        (cycled("-1.0", "a", "b"), cycled(None, "a", "b"), [-1]),
        (cycled(0.5, 0.0, 1.0), cycled(None, 0.0, 1.0), 0.5),
        (np.float32(marked(QUANTITY, -999.9)), np.float32(marked(QUANTITY, NAN)), "-999.9"),
        (marked(QUANTITY.astype(str), "?"), marked(QUANTITY, None), "?"),
        (flags_with(-1), flags_with(None), "-1"),
        (cycled(["a", "tbd"], ["tbd"], [], ["b"]), cycled(["a"], None, [], ["b"]), "tbd"),
    ],
)
def test_unknown_labels_are_read_as_null(tmp_path, values, clean, unknown):
    assert checked(tmp_path, values, {"data.unknown_labels": unknown}) == checked(tmp_path, clean)


def test_a_quantity_may_be_written_as_text(tmp_path):
    assert checked(tmp_path, QUANTITY.astype(str), "data.target=regression") == checked(tmp_path, QUANTITY)


@pytest.mark.parametrize("gap", [NAN, None])
@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float64(), 4)], ids=str)
def test_flags_with_gaps_are_flags(tmp_path, gap, kind):
    labels = checked(tmp_path, pa.array(flags_with(gap), kind))
    train = np.array(flags_with(NAN))[ROWS % 5 < 3]
    assert labels.classes == [0, 1, 2, 3] and labels.counts["train"] == np.nansum(train, axis=0).tolist()
    assert labels.gaps["train"] == np.isnan(train).sum(axis=0).tolist()


def test_gaps_are_stored_before_the_labels_and_a_list_of_gaps_is_null():
    flags = pa.array([[True, None, False], [None] * 3, None, [False] * 3, [None, True, None]])
    stored = read_labels(flags, LabelSchema("multilabel", "int64", 3), "label")
    assert stored.to_pylist() == [[~1, 0], None, None, [], [~2, ~0, 1]]


@pytest.mark.parametrize(
    ("values", "what"),
    [
        (flags_with(-1), "other values than 0 and 1"),
        ((2 * FLAGS - 1).tolist(), "other values than 0 and 1"),
        (RANDOM.integers(3, size=(600, 5)).tolist(), "other values than 0 and 1"),
        (marked(FLAGS.tolist(), [], slice(1)), "not 4 zeros and ones"),
        (marked(FLAGS.tolist(), [0, 1, 0], slice(250)), "not 4 zeros and ones"),
        (RANDOM.random((600, 3)).tolist(), "fractions"),
    ],
)
def test_lists_that_are_neither_flags_nor_labels_are_refused(tmp_path, values, what):
    with pytest.raises(BadRows) as bad:
        checked(tmp_path, values)
    assert what in bad.value.what


@pytest.mark.parametrize(
    ("first", "rest", "kind", "is_flags"),
    [
        ([0.0] * 950, QUANTITY[:50].tolist(), "regression", False),
        ([NAN] * 50, cycled(1.5, 2.0, 4.5), "regression", False),
        ([[0, 1]] * 3, cycled([0], [1, 2], []), "multilabel", False),
        ([None] * 50, FLAGS.tolist(), "multilabel", True),
    ],
)
def test_the_first_file_decides_nothing(tmp_path, first, rest, kind, is_flags):
    for parts in ((first, rest), (rest, first)):
        labels = summary_of(tmp_path, parts, load_config())
        assert (labels.kind, labels.is_flags) == (kind, is_flags)


def test_the_histogram_of_a_quantity_is_bounded_and_the_same_in_any_order(tmp_path):
    values = np.repeat(RANDOM.standard_t(2, 6000), 5)  # five rows cover every split
    one, other = (
        summary_of(tmp_path, parts, load_config()).histogram
        for parts in ([values], np.split(np.sort(values), 3))
    )
    assert one == other and len(one.values) <= 2048
    found = np.quantile(one.values, [0.1, 0.9], weights=one.counts, method="inverted_cdf")
    assert found == pytest.approx(np.quantile(values, [0.1, 0.9]), rel=0.02)


@pytest.mark.parametrize(
    ("cells", "classes"), [(("1", "2.0", "?"), [1, 2]), (("007", "7", "?"), ["007", "7"])], ids=str
)
def test_a_word_for_unknown_does_not_turn_the_numbers_of_a_csv_file_into_names(
    jobs, tmp_path, cells, classes
):
    (file := tmp_path / "nodes.csv").write_text(
        "id,label\n" + "".join(f"{n},{cells[n % 3]}\n" for n in range(300))
    )
    labels = jobs.graph(f"data.nodes={file}", "data.unknown_labels=?").manifest.labels
    assert labels.classes == classes and sum(labels.examples.values()) == 200


def test_prices_that_end_in_nines_are_no_placeholders(tmp_path):
    assert checked(tmp_path, cycled(0, 9.99, 99.99)).kind == "regression"
