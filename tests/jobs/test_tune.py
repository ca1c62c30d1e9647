import json
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import yaml

import lgcn_dist
from lgcn_dist import InputError, LgcnError, TryLater
from lgcn_dist.config import load_config
from lgcn_dist.config.loading import flatten
from lgcn_dist.config.values import MODEL_NAMES
from lgcn_dist.errors import Lost
from lgcn_dist.jobs import driver
from lgcn_dist.jobs.tuning import search
from lgcn_dist.jobs.tuning import trial as trial_job
from lgcn_dist.jobs.tuning.folder import TuningFolder
from lgcn_dist.jobs.tuning.records import Study, Trial
from lgcn_dist.jobs.tuning.space import entries_of, parse_space
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.sealed import Damaged
from tests.s3 import s3_bucket
from tests.task_tables import graph_tables, link_tables, node_tables, written

SHORT = {"train.steps": 12, "train.eval_every": 2, "train.checkpoint_every": 4, "cluster.threads": 1}
SEARCH = SHORT | {"model.name": "gcn", "tune.trials": 7, "tune.space": "train.lr=0.0001..0.1", "seed": 1}


def trials_of(output):
    return [trial.model_dump(exclude={"seconds"}) for trial in TuningFolder(str(output)).study().trials]


@pytest.fixture(scope="module")
def searched(small_data, tmp_path_factory):
    output, scored, score = tmp_path_factory.mktemp("search"), set(), driver.score
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "score", lambda *args: scored.add(args[-1]) or score(*args))
        return lgcn_dist.tune(small_data, SEARCH, output=output), output, scored


def test_a_search_prunes_sees_only_validation_and_keeps_only_the_winner(searched):
    result, output, scored = searched
    assert scored == {"val"}
    assert sum(result["trials"].values()) == 7 and result["trials"]["pruned"]
    assert all(trial["steps"] < 12 for trial in trials_of(output) if trial["outcome"] == "pruned")
    assert [path.name for path in (output / "trials").iterdir()] == [str(result["best_trial"])]
    assert len(list(output.rglob("shard-0000"))) == 1
    assert json.loads((output / "status.json").read_text())["outcome"] == "done"


def test_the_first_trial_is_the_given_config_and_train_repeats_the_winner(searched, small_data, tmp_path):
    result, output, _ = searched
    given = lgcn_dist.train(small_data, SEARCH, output=tmp_path)
    used = flatten(yaml.safe_load((tmp_path / "config.yaml").read_text()))
    assert (result["first_val"], trials_of(output)[0]["settings"]) == (
        given["val"],
        {"train.lr": used["train.lr"]},
    )
    assert result["val"][result["metric"]] >= given["val"][result["metric"]]
    winner = lgcn_dist.train(result["config"])
    assert winner["val"] == result["val"] and winner["test"] == lgcn_dist.evaluate(result["run"])["test"]


def test_an_interrupted_search_ends_like_an_unbroken_one(searched, small_data, tmp_path, monkeypatch):
    save, resumed_at, begin = driver.Driver._save, [], driver.Driver.train

    def save_and_die(self):
        save(self)
        raise KeyboardInterrupt

    lgcn_dist.tune(small_data, SEARCH, "tune.trials=2", output=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver.Driver, "_save", save_and_die)
        lgcn_dist.tune(small_data, SEARCH, output=tmp_path)
    monkeypatch.setattr(
        driver.Driver, "train", lambda self, found: resumed_at.append(self._step) or begin(self, found)
    )
    lgcn_dist.tune(small_data, SEARCH, output=tmp_path)
    assert resumed_at == [4, 0, 0, 0, 0]
    assert trials_of(tmp_path) == trials_of(searched[1])


def test_a_folder_holds_one_search_and_has_one_writer(searched, small_data, tmp_path):
    result, output, _ = searched
    assert lgcn_dist.tune(small_data, SEARCH, output=output) == result
    assert lgcn_dist.tune(small_data, SEARCH, "tune.trials=99", "tune.minutes=1e-6", output=output) == result
    with pytest.raises(InputError, match=r"train\.steps was 12 and is now 13"):
        lgcn_dist.tune(small_data, SEARCH, "train.steps=13", output=output)
    with pytest.raises(InputError, match="the input has changed"):
        lgcn_dist.tune(written(tmp_path / "other", node_tables()), SEARCH, output=output)
    with pytest.raises(InputError, match=r"holds run\.json"):
        lgcn_dist.tune(small_data, SEARCH, output=result["run"])
    with Claim(Location.of(output)), pytest.raises(TryLater):
        lgcn_dist.tune(small_data, SEARCH, output=output)


def test_a_search_resumes_on_s3(searched, small_data):
    with s3_bucket("tuning") as bucket:
        settings = SEARCH | {"data.store": searched[1] / "graphs", "train.steps": 2}
        lgcn_dist.tune(small_data, settings, "tune.trials=1", output=bucket)
        result = lgcn_dist.tune(small_data, settings, "tune.trials=2", output=bucket)
        assert result["trials"] == {"finished": 2}
        assert load_config(result["config"]).output == f"{bucket}/best-{result['best_trial']}"
        assert (Location.of(bucket) / "trials").names() == [str(result["best_trial"])]


def test_trials_that_diverge_or_are_refused_do_not_end_it(small_data, tmp_path):
    settings = SEARCH | {"train.lr": 1e30, "sampler.batch_size": 64, "train.steps": 4}
    with pytest.raises(LgcnError, match=r"All 1 trials failed.*NaN"):
        lgcn_dist.tune(small_data, settings, "tune.trials=1", output=tmp_path / "alone")
    space = "tune.space=[train.lr=0.01, sampler.max_nodes=8|500]"
    result = lgcn_dist.tune(small_data, settings, space, output=tmp_path / "run")
    assert result["trials"] == {"failed": 2, "finished": 1}  # and then the space is used up
    assert result["settings"] == {"train.lr": 0.01, "sampler.max_nodes": 500}


def test_an_empty_validation_split_is_refused(tmp_path):
    tables = node_tables()
    nodes = tables["nodes"].drop_columns("split")
    data = written(tmp_path, tables, nodes=nodes.append_column("split", [["train"] * len(nodes)]))
    with pytest.raises(InputError, match="val split is empty"):
        lgcn_dist.tune(data, SEARCH, output=tmp_path / "run")


@pytest.mark.parametrize(
    ("task", "tables", "metric", "best"),
    [("link", link_tables, "mrr", max), ("graph", lambda: graph_tables("regression"), "rmse", min)],
)
def test_other_tasks_go_by_their_metrics_direction(task, tables, metric, best, tmp_path):
    settings = SHORT | {
        "task": task,
        "train.metric": metric,
        "train.steps": 2,
        "tune.trials": 2,
        "tune.seeds": 2,
    }
    result = lgcn_dist.tune(written(tmp_path, tables()), settings, output=tmp_path / "run")
    assert result["trials"] == {"finished": 2}
    assert result["val"][metric] == best(trial["val"][metric] for trial in trials_of(tmp_path / "run"))
    runs = (tmp_path / "run" / "trials").glob("*/seed-*/result.json")
    one, other = (json.loads(file.read_text())["val"][metric] for file in runs)
    assert one != other and result["val"][metric] == pytest.approx((one + other) / 2)


def test_the_sampler_closes_in_on_low_errors_and_avoids_failures():
    study = Study(fingerprint="", settings={}, space=[], metric="rmse")
    space = parse_space(["model.dropout=0..0.9"])
    for number in range(24):
        settings = search.propose(study, space, 0)
        rate = settings["model.dropout"]
        val = {"rmse": abs(rate - 0.2), "loss": 1} if rate < 0.6 else {}
        study.trials.append(
            Trial(number=number, settings=settings, outcome="finished" if val else "failed", val=val)
        )
    assert study.best.val["rmse"] < 0.02
    assert sum(trial.val.get("rmse", 1) < 0.15 for trial in study.trials[12:]) >= 8


@pytest.mark.parametrize("task", ["node", "link", "graph"])
@pytest.mark.parametrize("model", MODEL_NAMES)
def test_the_default_space_gives_valid_settings(task, model):
    given = {"task": task, "model.name": model}
    space = parse_space(entries_of(load_config(given)))
    settings = search.propose(Study(fingerprint="", settings={}, space=[]), space, 0)
    assert flatten(load_config(given, settings).model_dump()).items() >= settings.items()


def test_entries_amend_the_default_space_and_take_their_settings_types():
    config = load_config("tune.space=[auto, model.k=4, sampler.fanout=5|null, sampler.batch_size=8..512]")
    space = parse_space(entries_of(config))
    assert (space["model.k"].values, space["sampler.fanout"].values) == ([4], [5, None])
    assert space["sampler.batch_size"].distribution.log and not space["model.dropout"].distribution.log


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("train.lr", "Write key=low..high"),
        ("train.lrr=1|2", "Did you mean 'train.lr'"),
        ("train.lr=0.1..0.01", "to a larger one"),
        ("model.norm=layer..none", "to a larger one"),
        ("model.k=4|500", "'500' should be less than or equal to 128"),
        ("data.directed=true|false", "cannot be searched"),
        ("train.metric=loss|accuracy", "cannot be searched"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_written(entry, message, small_data, tmp_path):
    with pytest.raises(InputError, match=message):
        lgcn_dist.tune(small_data, tune={"space": [entry]}, output=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("error", "is_outage"),
    [
        (Lost("A worker was lost. Giving up."), True),
        (LgcnError("The disk of /tmp has 0.0 GB free."), True),
        (InputError("data.edges: no files at /mnt/edges."), True),
        (InputError("cluster.workers=4 with cluster.device=cuda needs 4 GPUs, and the cluster has 2."), True),
        (Damaged("shard-0000/degree is missing or damaged."), True),
        (Lost("A worker was lost (Task was killed due to the node running low on memory)."), False),
        (InputError("sampler.unlabelled needs train.consistency."), False),
    ],
)
def test_an_outage_ends_the_search_and_fails_no_trial(tmp_path, monkeypatch, error, is_outage):
    monkeypatch.setattr(trial_job, "train", Mock(side_effect=error))
    first = Trial(number=0, settings={}, outcome="finished")
    study = Study(fingerprint="", settings={}, space=[], metric="loss", trials=[first])
    with pytest.raises(type(error)) if is_outage else nullcontext():
        assert (
            trial_job.run_trial(load_config(), {}, study, {}, TuningFolder(str(tmp_path))).outcome == "failed"
        )
