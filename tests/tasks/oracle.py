"""Scores recomputed by scikit-learn from predictions."""

import numpy as np
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from tests.graphs import matrix_of
from tests.task_tables import in_split


def sklearn_scores(target, labelled, predictions, split):
    rows = in_split(labelled, split)
    actual, guessed = (
        table[name].filter(rows).to_pylist()
        for table, name in ((labelled, "label"), (predictions, "prediction"))
    )
    if target == "regression":
        return {
            "rmse": metrics.root_mean_squared_error(actual, guessed),
            "mae": metrics.mean_absolute_error(actual, guessed),
            "r2": metrics.r2_score(actual, guessed),
        }
    if target == "multilabel":
        actual, guessed = map(MultiLabelBinarizer().fit(actual + guessed).transform, (actual, guessed))
    scores = {f"{mean}_f1": metrics.f1_score(actual, guessed, average=mean) for mean in ("micro", "macro")}
    if target != "multilabel":
        scores["accuracy"] = metrics.accuracy_score(actual, guessed)
    if target == "binary":
        chance = matrix_of(predictions["probabilities"])[rows, 1]
        scores["roc_auc"] = metrics.roc_auc_score(actual, chance)
        scores["average_precision"] = metrics.average_precision_score(actual, chance)
    return scores


def link_protocol(vectors, edges, split):
    """The rank of each direction of each pair, among all nodes that its source is not linked to."""
    scores, known = vectors.astype(float) @ vectors.T, np.eye(len(vectors), dtype=bool)
    src, dst = np.array(edges["src"]), np.array(edges["dst"])
    visible = ~in_split(edges, "test") | (split == "test")
    known[src[visible], dst[visible]] = known[dst[visible], src[visible]] = True
    pairs = zip(src[in_split(edges, split)], dst[in_split(edges, split)], strict=True)
    return {
        (u, v): 1 + np.sum(scores[u][~known[u]] > scores[u, v]) for a, b in pairs for u, v in ((a, b), (b, a))
    }
