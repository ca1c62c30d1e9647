"""No command harms a user's files, wherever they lie around its output."""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import lgcn_dist
from lgcn_dist import InputError
from lgcn_dist.jobs import demo
from lgcn_dist.storage import Location
from lgcn_dist.tables.discovery import find_files
from lgcn_dist.tables.reach import takes_in
from tests.graphs import make_tables, snapshot, write_tables

TINY = {"model.name": "gcn", "model.hidden_channels": 2, "train.steps": 1, "cluster.threads": 1}
# A user's files, most of them under names that our own have or resemble.
NAMES = """
    notes.txt config.yaml best.yaml result.json status.json run.json models.json tuning.json metrics.jsonl
    claims/000001.json claims/202401.csv model/weights.pt checkpoints/000001-000001/a checkpoints/staged/a
    graphs/plot.png versions/000000-000001/a records/000001.json candidates/000000-a/a seen/a trials/7/a
    tensorboard/events.out.tfevents.1 part-00000.parquet _SUCCESS _manifest.json report.html nodes.parquet
    data/nodes.parquet predictions/part-0.parquet .hidden train.log
""".split()  # noqa: SIM905
CONTENTS = [b"mine", b"{}", b'{"format": 1, "mine": 1}', b'{"job": "mine"}']
OUTPUTS = ["out", "out", "link", "new", "out/new", "edges", "edges/new", "far", "far/new", ".", "other-run"]
EDGES = ["edges", "edges/*", "edge[s]", "edges/**/*.parquet", "edges-link"]


def _demo(_, __, output):
    """Stops where Ray would start, by when all that the demo itself writes is written."""
    with pytest.MonkeyPatch.context() as patch, suppress(InterruptedError):
        patch.setattr(demo, "dataset", lambda *args: lgcn_dist.dataset(*args, nodes=50, edges=100))
        patch.setattr(demo, "open_cluster", _interrupt)
        lgcn_dist.demo(output)


def _interrupt(_):
    raise InterruptedError


COMMANDS = {
    "train": lambda _, data, output: lgcn_dist.train(data, TINY, output=output),
    "mistyped train": lambda _, data, output: lgcn_dist.train(data, "train.step=1", output=output),
    "retrain": lambda _, data, output: lgcn_dist.retrain(data, TINY, output=output),
    "tune": lambda _, data, output: lgcn_dist.tune(data, TINY, "tune.trials=1", output=output),
    "rollback": lambda _, data, output: lgcn_dist.rollback(output),
    "prepare": lambda _, data, output: lgcn_dist.prepare(data, output=output),
    "inspect": lambda _, data, output: lgcn_dist.inspect(data, f"data.store={output}"),
    "evaluate": lambda run, data, output: lgcn_dist.evaluate(run, data, f"data.store={output}"),
    "predict": lambda run, data, output: lgcn_dist.predict(run, data, output=output, overwrite=True),
    "report": lambda run, data, output: lgcn_dist.report(run, data, output=f"{output}/report.html"),
    "dataset": lambda _, data, output: lgcn_dist.dataset("synthetic", output, nodes=50, edges=100),
    "demo": _demo,
}


@pytest.fixture(scope="module")
def tables():
    return make_tables(nodes=40, edges=100)


@pytest.fixture(scope="module")
def run(tmp_path_factory, tables):
    folder = tmp_path_factory.mktemp("users_files")
    lgcn_dist.train(write_tables(folder, *tables), TINY, output=folder / "run")
    return folder / "run"


def lay_out(choices, tables, run):
    """Fills the working folder. A part of the edges lies in `far`, behind a link."""
    nodes, edges = tables
    for folder in ("out", "edges", "far", "kept"):
        os.mkdir(folder)
    pq.write_table(nodes, "nodes.parquet")
    pq.write_table(edges[:50], "edges/a.parquet")
    pq.write_table(edges[50:], "far/b.parquet")
    for link, target in {"link": "out", "edges-link": "edges", "edges/more": "../far"}.items():
        os.symlink(target, link)
    shutil.copytree(run, "other-run")
    for number, name in enumerate(choices.sample(NAMES, choices.choice([1, 1, 2, 6]))):
        file, kept = Path("out", name), Path("kept", str(number)).resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(choices.choice(CONTENTS))
        choices.choice([shutil.copy, os.symlink, os.link])(kept, file)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_byte_of_a_users_files_stays_and_their_table_gains_none(
    command, tables, run, tmp_path, monkeypatch
):
    for seed in range(len(OUTPUTS)):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        choices = random.Random(f"{command} {seed}")
        lay_out(choices, tables, run)
        output, edges = OUTPUTS[seed], choices.choice(EDGES)
        before, parts = snapshot("."), find_files([edges], "edges", False)
        with suppress(InputError):
            COMMANDS[command](run, {"data.nodes": "nodes.parquet", "data.edges": edges}, output)
        after = snapshot(".")
        if "train" in command and output == "other-run":  # whose own command this is
            before = {name: content for name, content in before.items() if not name.startswith(output)}
        assert before.items() <= after.items(), (seed, output, edges)
        if command not in ("dataset", "demo"):  # which are told of no table
            assert find_files([edges], "edges", False) == parts, (seed, output, edges)


@pytest.mark.parametrize(
    ("url", "file", "is_read"),
    [
        ("edges", "edges/run/run.json", True),
        ("edges", "edges/_run/run.json", False),
        ("edges", "edges-2/run.json", False),
        ("edges", "far/run/run.json", True),
        ("link", "edges/run/run.json", True),
        ("edges/*", "edges/run/run.json", True),
        ("edges/*.parquet", "edges/run/run.json", False),
        ("edges/**/*.parquet", "edges/out/part.parquet", True),
        ("*/a.parquet", "run/run.json", False),
    ],
)
def test_which_new_files_a_table_takes_in(tmp_path, url, file, is_read):
    for part in ("edges/a.parquet", "far/b.parquet"):
        (Location.of(tmp_path) / part).write_bytes(b"")
    (tmp_path / "edges" / "more").symlink_to(tmp_path / "far")
    (tmp_path / "link").symlink_to(tmp_path / "edges")
    assert takes_in(f"{tmp_path}/{url}", [Location.of(tmp_path / file)]) == is_read
    (Location.of(tmp_path) / file).write_bytes(b"")
    found = {os.path.realpath(it.path) for it in find_files([f"{tmp_path}/{url}"], "edges", False)}
    assert (str(tmp_path / file) in found) == is_read


def test_a_run_may_share_its_folder_with_its_tables_logs_graphs_and_predictions(tables, tmp_path):
    data = write_tables(tmp_path / "data", *tables)
    for name in ("train.log", ".gitkeep"):
        (tmp_path / name).write_text("mine")
    lgcn_dist.prepare(data, output=tmp_path)
    result = lgcn_dist.train(data, TINY, output=tmp_path)
    assert lgcn_dist.predict(tmp_path, output=tmp_path / "predictions")["rows"] == 40
    (tmp_path / "notes.txt").write_text("mine")
    shutil.rmtree(tmp_path / "claims")
    assert lgcn_dist.train(data, TINY, output=tmp_path) == result


def test_a_table_named_claims_is_not_taken_for_ours(tables, tmp_path):
    data = write_tables(tmp_path / "claims", *tables)
    before = snapshot(tmp_path)
    for job in (lgcn_dist.train, lgcn_dist.retrain, lgcn_dist.tune):
        with pytest.raises(InputError, match="claims"):
            job(data, TINY, output=tmp_path)
    assert snapshot(tmp_path) == before


def test_a_data_set_that_fails_leaves_the_older_one(tmp_path, monkeypatch):
    lgcn_dist.dataset("synthetic", tmp_path, nodes=50, edges=100)
    before = snapshot(tmp_path)
    monkeypatch.setattr(
        "lgcn_dist.datasets.synthetic.SyntheticGraph.edge_batches", lambda _: map(_interrupt, [0])
    )
    with pytest.raises(InterruptedError):
        lgcn_dist.dataset("synthetic", tmp_path, nodes=60, edges=100)
    assert snapshot(tmp_path) == before
