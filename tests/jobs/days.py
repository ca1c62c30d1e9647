"""A graph that grows from day to day, for the tests of retraining."""

from functools import cache

import numpy as np

from tests.graphs import make_tables, with_column, write_tables

QUICK = {"model.name": "gcn", "train.steps": 20, "cluster.threads": 1}
LENIENT = QUICK | {"retrain.tolerance": 1}


@cache
def tables_of(size, classes="bcd"):
    """The nodes of these classes with ids under `size`, and the edges among them."""
    nodes, edges = make_tables(1200, 16000, classes=4)
    labels = np.array(list("abcd"))[nodes["label"].to_numpy()]
    present = (np.arange(len(nodes)) < size) & np.isin(labels, list(classes))
    inside = present[edges["src"].to_numpy()] & present[edges["dst"].to_numpy()]
    return with_column(nodes, "label", labels).filter(present), edges.filter(inside)


def day(folder, size):
    return write_tables(folder / f"day-{size}", *tables_of(size))
