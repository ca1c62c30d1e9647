"""Settings from defaults, YAML and overrides."""

from pathlib import Path

import fsspec
import pytest
import yaml

import lgcn_dist
from lgcn_dist import InputError
from lgcn_dist.config import Config, load_config
from lgcn_dist.config.loading import flatten
from lgcn_dist.runtime import placement

YAML = """\
seed: 3
model:
  k: 4
  dropout: 0.1
train.lr: 1e-3
sampler:
  # fanout: 5
"""


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "job.yaml").write_text(text, encoding)
        return str(tmp_path / "job.yaml")

    return write


def refusal(*sources):
    with pytest.raises(InputError) as error:
        load_config(*sources)
    print(error.value)
    return str(error.value)


def test_overrides_beat_the_file_which_beats_the_defaults(file):
    config = load_config(file(YAML), "model.dropout=0.2", "seed=4", {"seed": 5, "train": {"steps": 7}})
    defaults = flatten(Config().model_dump())
    changed = {key: value for key, value in flatten(config.model_dump()).items() if value != defaults[key]}
    assert changed == {"seed": 5, "model.k": 4, "model.dropout": 0.2, "train.lr": 1e-3, "train.steps": 7}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(file, encoding):
    assert load_config(file(YAML.replace("\n", "\r\n"), encoding)) == load_config(file(YAML))


def test_a_config_file_may_be_empty_remote_or_under_a_folder_with_an_equals_sign(file, tmp_path):
    fsspec.filesystem("memory").pipe("/day=1/job.yaml", b"seed: 3")
    assert load_config("memory://day=1/job.yaml").seed == 3
    assert load_config(Path(file("# nothing yet"))) == Config()


def test_dumped_settings_load_again(file):
    config = load_config("data.columns.label=null_", "cluster.memory=4GB", "sampler.fanout=5,4", "output=run")
    assert load_config(file(yaml.safe_dump(config.model_dump(mode="json")))) == config


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("data.directed=true", True),
        ("data.directed=No", False),
        ("data.partitions=8", 8),
        ("data.edges=s3://bucket/day=1/[ab]*", ["s3://bucket/day=1/[ab]*"]),
        ("data.edges=[/a, /b]", ["/a", "/b"]),
        ("data.columns.features=age", ["age"]),
        ("data.columns.features=[007,no,1e3]", ["007", "no", "1e3"]),
        ("train.lr=1e-3", 0.001),
        ("train.steps=10_000", 10_000),
        ("train.patience=null", None),
        ("sampler.fanout=10", 10),
        ("sampler.fanout=[10,5]", [10, 5]),
        ("sampler.fanout=10,5", [10, 5]),
        ("cluster.memory=4GB", 4 * 10**9),
    ],
)
def test_a_value_takes_the_type_of_its_setting(override, value):
    assert flatten(load_config(override).model_dump())[override.partition("=")[0]] == value


@pytest.mark.parametrize("text", ["no", "on", "007", "1e3", "1.10", "2024-01-01", "12:30", "a=b", "none"])
def test_text_stays_text(file, text):
    assert load_config(f"data.columns.label={text}").data.columns.label == text
    assert load_config(file(f"data:\n  columns:\n    label: {text}")).data.columns.label == text


def test_paths_are_made_absolute_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config("output=007", {"data.nodes": Path("nodes")}, "data.store=~/graphs")
    assert (config.output, config.data.nodes) == (f"{tmp_path}/007", [f"{tmp_path}/nodes"])
    assert config.data.store == f"{Path.home()}/graphs"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("train.step", "train.steps"),
        ("modle.name", "model.name"),
        ("lr", "train.lr"),
        ("train.batch_size", "sampler.batch_size"),
        ("data.label", "data.columns.label"),
        ("model.hidden", "model.hidden_channels"),
        ("sampler.max-nodes", "sampler.max_nodes"),
        ("Train.LR", "train.lr"),
        ("data.columns.feature", "data.columns.features"),
    ],
)
def test_an_unknown_key_is_refused_with_the_nearest(file, typed, meant):
    assert refusal(f"{typed}=1") == f"Unknown setting '{typed}'. Did you mean '{meant}'?"
    path = file(f"{typed}: 1")
    assert refusal(path) == f"Unknown setting '{typed}' in {path}. Did you mean '{meant}'?"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=gcn", "'model' is a group of settings: model.name, "),
        ("model.name=gnc", "model.name=gnc: should be lgcn, gcn"),
        ("train.steps=0", "train.steps=0: should be greater than or equal to 1, or 'auto'."),
        ("train.steps=many", "train.steps=many: should be a valid integer, or 'auto'."),
        ("seed=null", "seed=null: should be a valid integer."),
        ("train.lr=nan", "train.lr=nan: should be a finite number"),
        ("train.patience=None", "train.patience=None: should be a valid integer, or 'auto', or null."),
        ("data.directed=maybe", "data.directed=maybe: should be a valid boolean."),
        ("output=", "output=: should not be empty"),
        ("data.cuts=1,2", "cuts needs the edges' times"),
        ("data.columns.features=[a,a]", "names a column twice"),
        ("data.columns.features=[a,{]", "is not valid YAML"),
        ("sampler.max_nodes=100", "max_nodes (100) is under batch_size (512)"),
        ("sampler.fanout=[5]", "sampler.fanout has 1 entries"),
        ("cluster.memory=4", "Give it with a unit, such as 4GB"),
        ("train.steps", "An override is written key=value"),
    ],
)
def test_a_bad_value_is_refused_with_its_key_and_the_reason(override, message):
    assert message in refusal(override)


def test_every_bad_value_is_named_at_once():
    lines = refusal("train.lr=-1", "model.name=gnc").splitlines()
    assert [line.partition(":")[0] for line in lines] == ["model.name=gnc", "train.lr=-1"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("train:\n\tsteps: 1", "line 2"),
        ("train:\n  steps: 1\ntrain:\n  lr: 1", "'train' is given twice"),
        ("train.steps=1", "`key: value`"),
        ("seed: !!python/name:os.sep", "is not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_by_name(file, text, reason):
    path = file(text)
    message = refusal(path)
    assert path in message and reason in message


def test_a_password_in_a_url_stays_out_of_messages():
    assert "secret" not in refusal("train.steps=s3://user:secret@bucket/key")


def test_cuda_without_a_gpu_is_refused_before_anything_is_prepared(small_data, tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "usable_gpus", lambda: 0)
    with pytest.raises(InputError, match=r"no GPU\. Set cluster\.device=cpu"):
        lgcn_dist.train(small_data, "cluster.device=cuda", output=tmp_path / "run")
    assert {path.name for path in tmp_path.glob("run/*")} == {"status.json", "claims"}
