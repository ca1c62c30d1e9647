"""A file without a header is the graph that it looks like, or is refused with what else it looks like."""

import numpy as np
import pytest

from tests.tables.helpers import inputs_of, refusal_of

N = 40
PAIRS = [(a, (a + step) % N) for a in range(N) for step in (3, 9)]
MATRIX = np.zeros((N, N), int)
MATRIX[tuple(np.transpose(PAIRS))] = 1
RANDOM = np.random.default_rng(0).random((N, N)).round(6)


def lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def each(form):
    return "".join(form(a, b) + "\n" for a, b in PAIRS)


NOT_EDGES = {
    "matrix": (lines(MATRIX, ","), "a matrix of 40 by 40"),
    "weighted matrix": (lines(MATRIX * RANDOM), "a matrix"),
    "matrix under numbers": (lines([range(N), *MATRIX], ","), "a matrix"),
    "small matrix": ("0 1 1\n1 0 0\n1 0 0\n", "a matrix"),
    "users by items": (lines(4 * MATRIX[:, :8], "\t"), "a matrix"),
    "features": (lines(10 * RANDOM[:, :4]), "a matrix"),
    "two rows": (lines(zip(*PAIRS, strict=True)), "Save its transpose"),
    "two short rows": ("0,1,2,3\n1,2,3,0\n", "Save its transpose"),
    "two rows and weights": (lines([*zip(*PAIRS, strict=True), [0.5] * 80], ","), "Save its transpose"),
    "triples": (each(lambda a, b: f"e{a}\t{('likes', 'knows')[a % 2]}\te{b}"), "dst=column3"),
    "few triples": ("ann likes bob\nbob knows cy\ncy likes ann\n", "dst=column3"),
    "triples of two kinds": (each(lambda a, b: f"user{a},bought,item{b}"), "dst=column3"),
    "numbered triples": (each(lambda a, b: f"{a} {a % 3} {b}"), "dst=column3"),
    "n-triples": (each(lambda a, b: f"<x:{a}> <x:knows> <x:{b}> ."), "dst=column3"),
    "arrows": (each(lambda a, b: f"n{a} -> n{b}"), "dst=column3"),
    "arrows between numbers": (each(lambda a, b: f"{a} -- {b}"), "dst=column3"),
    "matrix market": ("%%MatrixMarket matrix coordinate real general\n2 3 1\n1 2 1.5\n", "Matrix Market"),
    "pattern": ("%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n1 2\n", "Matrix Market"),
    "no banner": ("40 50 80\n" + each(lambda a, b: f"{a + 1} {b + 1} 1.5"), "numbers of nodes and edges"),
    "sizes first": (f"40 80\n{lines(PAIRS)}", "numbers of nodes and edges"),
    "networkx": (each(lambda a, b: f"{a} {b} {{'weight': 2.0, 'kind': 'a'}}"), "data=False"),
    "networkx names": (each(lambda a, b: f"n{a} n{b} {{'a': 1, 'b': 2, 'c': 3}}"), "data=False"),
    "tuples": (each(lambda a, b: str((a, b))), "tuples"),
    "json pairs": (each(lambda a, b: f"[n{a}, n{b}]"), "JSON"),
    "row numbers": (lines([(row, *pair) for row, pair in enumerate(PAIRS)], ","), "src=dst"),
    "neighbours": (lines((a, (a + 1) % N, (a + 5) % N) for a in range(N)), "neighbours"),
    "numbered names": (lines([(row, f"u{a}", f"u{b}") for row, (a, b) in enumerate(PAIRS)], ","), "src=dst"),
    "dates first": (each(lambda a, b: f"2024-01-{10 + a % 9},{a},{b}"), "src=dst"),
    "booleans": (lines(MATRIX[:, :20] > 0, ","), "a matrix"),
    "lists": (lines(((a, [(a + 1) % N, (a + 5) % N]) for a in range(N)), "\t"), "lists of neighbours"),
    "lists of names": ("src,dst\nann,bob;cy\nbob,cy\ncy,ann;bob\n", "lists of neighbours"),
    "marked": (each(lambda a, b: f"e {a} {b}"), "src=dst"),
}
EDGES = {
    "weights": [(a, b, 0.5) for a, b in PAIRS],
    "counts": [(a, b, a * b % N) for a, b in PAIRS],
    "ratings and times": [(a, b % 5, 1 + a % 5, 881250949 + a) for a, b in PAIRS],
    "steps": [(a, b, step // 2) for step, (a, b) in enumerate(PAIRS)],
    "kinds last": [(f"e{a}", f"e{b}", ("likes", "knows")[a % 2]) for a, b in PAIRS],
    "many values": [(a, b, *RANDOM[a, :12]) for a, b in PAIRS],
    "tree": [(child, child // 2, 1 + child % 3) for child in range(1, N)],
    "star": [(0, leaf, leaf) for leaf in range(1, N)],
    "path from its end": [(node, node - 1) for node in range(N, 0, -1)],
    "flagged": [(a, b, "true") for a, b in PAIRS],
    "three edges": [(0, 1, 1), (1, 2, 1), (2, 0, 1)],
    "two edges": [(0, 1, 5), (1, 2, 7)],
    "one wide edge": [(0, 1, 5, 6)],
    "one attribute": [(a, b, "{'weight':", "2.0}") for a, b in PAIRS],
    "no attributes": [(a, b, "{}") for a, b in PAIRS],
}


@pytest.mark.parametrize("kind", NOT_EDGES)
def test_what_is_not_a_list_of_edges_is_refused(save, kind):
    text, cause = NOT_EDGES[kind]
    message = refusal_of("task=link", {"data.edges": (file := save(text, "graph.txt"))})
    assert message.startswith(file)
    assert cause in message


@pytest.mark.parametrize("kind", EDGES)
def test_lists_of_edges_are_read(save, kind):
    edges = inputs_of("task=link", {"data.edges": save(lines(EDGES[kind]))}).edges
    src, dst = (ids.to_pylist() for ids in edges.head(["src", "dst"], 100).columns.values())
    assert list(zip(src, dst, strict=True)) == [row[:2] for row in EDGES[kind]]


@pytest.mark.parametrize(
    ("kind", "names", "first"),
    [
        ("triples", {"dst": "column3"}, ("e0", "e3")),
        ("row numbers", {"src": "dst", "dst": "column3"}, (0, 3)),
        ("numbered triples", {"src": "src"}, (0, 0)),
    ],
)
def test_the_way_on_reads_the_named_columns(save, kind, names, first):
    inputs = inputs_of("task=link", {"data.edges": save(NOT_EDGES[kind][0]), "data.columns": names})
    ends = inputs.edges.head(inputs.schema.edges.column_names, 1).columns.values()
    assert tuple(end[0].as_py() for end in ends) == first
