"""A label column's way from Parquet to its summary, without the rest of a graph."""

import json
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lgcn_dist.config import load_config
from lgcn_dist.graph.build.label_tally import LabelTally
from lgcn_dist.jobs.label_checks import training_check
from lgcn_dist.tables.labels import describe_labels, read_labels
from lgcn_dist.tables.schema import RowSchema
from lgcn_dist.tables.table import Table


def summary_of(folder, parts, config):
    """Each part is a file and a task. Of five rows, three are in train, one in val and one in test."""
    folder, parts = tempfile.mkdtemp(dir=folder), [pa.array(part) for part in parts]
    for number, part in enumerate(parts):
        pq.write_table(pa.table({"label": part}), f"{folder}/{number}.parquet")
    labels = describe_labels(Table([folder], "data.nodes", False), config.data, False)
    whole, *tasks = (LabelTally(RowSchema("id", "int64", labels=labels), []) for _ in range(len(parts) + 1))
    for part, task in zip(parts, tasks, strict=True):
        splits = np.resize([0, 0, 0, 1, 2], len(part))
        task.add_rows(read_labels(part, labels, "label", config.data.unknown_labels), splits)
        whole.add(json.loads(json.dumps(task.as_json(), allow_nan=False)))
    return whole.summary()


def checked(folder, values, *settings):
    """Returns the summary of labels that `train` accepts."""
    config = load_config(*settings)
    labels = summary_of(folder, [values], config)
    training_check(config)(labels)
    return labels
