"""Damaged JSON gives the right result, or a message that names the file."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import lgcn_dist
from lgcn_dist import InputError, LgcnError
from lgcn_dist.graph.build import passes
from lgcn_dist.storage import Location, claims
from lgcn_dist.storage.claims import Claim
from lgcn_dist.storage.sealed import read_sealed, sealed
from lgcn_dist.training.checkpoints import SavedModel, Weights
from tests.graphs import best_weights, make_tables, prepared, snapshot, write_tables

TINY = {
    "model.name": "gcn",
    "model.hidden_channels": 2,
    "train.steps": 2,
    "train.eval_every": 1,
    "train.checkpoint_every": 1,
    "cluster.threads": 1,
}
LENIENT = {"retrain.tolerance": 9, "retrain.min_validation": 1}
SEARCH = {"tune.trials": 1}


def _scores(_, folder):
    return lgcn_dist.evaluate(folder)


def _repeated(settings, folder):
    return lgcn_dist.train(settings, output=folder)


def _continued(settings, folder):
    return lgcn_dist.train(settings, "train.steps=3", output=folder), best_weights(folder)


def _round(settings, folder):
    result = lgcn_dist.retrain(settings, LENIENT, seed=1, output=folder)
    return result["status"], result["version"], sorted(it.name for it in Path(folder, "versions").iterdir())


# The newest file of each kind, and a job that reads it.
CASES = {
    "run/run.json": _scores,
    "run/graphs/*/manifest.json": _scores,
    "run/model/*/manifest.json": _scores,
    "run/model/*/model.json": _scores,
    "run/result.json": _repeated,
    "run/status.json": _repeated,
    "run/claims/*.json": _continued,
    "run/metrics.jsonl": _continued,
    "run/checkpoints/*/manifest.json": _continued,
    "run/checkpoints/*/state.json": _continued,
    "models/models.json": _scores,
    "models/records/*.json": _round,
    "models/versions/*/manifest.json": _round,
    "search/tuning.json": lambda settings, folder: lgcn_dist.tune(settings, SEARCH, output=folder)["val"],
    "predictions/_manifest.json": lambda _, folder: lgcn_dist.predict("run", output=folder)["rows"],
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    settings = write_tables(folder / "tables", *make_tables(nodes=40, edges=100)) | TINY
    lgcn_dist.train(settings, output=folder / "run")
    lgcn_dist.predict(folder / "run", output=folder / "predictions")
    lgcn_dist.tune(settings, SEARCH, output=folder / "search")
    for seed in range(2):
        lgcn_dist.retrain(settings, LENIENT, seed=seed, output=folder / "models")
    return folder, settings


@pytest.fixture
def afresh(made, tmp_path, monkeypatch):
    """Gives a function that puts intact copies into the working folder, and returns their settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0)

    def copy(*names):
        for name in names:
            shutil.rmtree(name, ignore_errors=True)
            shutil.copytree(made[0] / name, name)
        return made[1]

    return copy


def flipped(content, place, bit):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


@pytest.mark.parametrize("pattern", CASES)
def test_a_flipped_bit_gives_the_right_result_or_names_the_file(pattern, afresh):
    job, folder, choices = CASES[pattern], pattern.partition("/")[0], random.Random(pattern)
    right = job(afresh("run", folder), folder)
    # A digit that becomes another leaves valid JSON.
    for is_wanted in (bytes.isdigit, bytes.isalpha, bool):
        settings, file = afresh(folder), max(Path().glob(pattern))
        content = file.read_bytes()
        places = [place for place in range(len(content)) if is_wanted(content[place : place + 1])]
        bit = choices.randrange(8) if is_wanted is bool else 0
        file.write_bytes(flipped(content, choices.choice(places or [0]), bit))
        try:
            assert job(settings, folder) == right
        except InputError as error:
            assert str(file) in str(error) or (folder == "predictions" and file.name in str(error))


def test_every_flip_and_cut_of_a_sealed_file_is_seen(tmp_path):
    file, content = Location.of(tmp_path / "file.json"), sealed({"classes": [10, "a"]}, 2)
    assert json.loads(content)["classes"] == [10, "a"]
    flips = [flipped(content, place, bit) for place in range(len(content)) for bit in range(8)]
    for damaged in [*flips, *(content[:size] for size in range(len(content)))]:
        file.write_bytes(damaged, durable=False)
        with pytest.raises(InputError, match=r"file\.json"):
            read_sealed(file, dict, 2)


@pytest.mark.parametrize("size", [0, 10, 200])
def test_a_cut_record_neither_rolls_back_nor_costs_a_version(afresh, size):
    settings, record = afresh("models"), Path("models/records/000002.json")
    before = snapshot("models/versions")
    record.write_bytes(record.read_bytes()[:size])
    for job in (_scores, _round, lambda _, folder: lgcn_dist.rollback(folder)):
        with pytest.raises(InputError, match=str(record)):
            job(settings, "models")
    assert snapshot("models/versions") == before


@pytest.mark.parametrize("name", ["manifest.json", "model.json", "model.safetensors"])
def test_train_restores_a_damaged_model_from_the_checkpoints(afresh, name):
    settings = afresh("run")
    right, result = lgcn_dist.evaluate("run"), _repeated(settings, "run")
    next(Path().glob(f"run/model/*/{name}")).write_bytes(b"{")
    with pytest.raises(InputError, match=f"{name}.*`train`"):
        lgcn_dist.evaluate("run")
    assert _repeated(settings, "run") == result
    assert lgcn_dist.evaluate("run") == right


@pytest.mark.parametrize("pattern", ["sizes.json", "done/*"])
def test_preparing_begins_again_after_damage_to_its_unfinished_work(made, tmp_path, monkeypatch, pattern):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(passes.Passes, "write_shards", lambda _: 1 / 0)
        prepared(made[1], {"output": tmp_path})
    for file in list(tmp_path.glob(f"graphs/*/unfinished/{pattern}")) or pytest.fail("nothing to damage"):
        file.write_bytes(file.read_bytes().replace(b"1", b"3").replace(b"0", b"7"))
    whole = prepared(made[1], {"output": made[0] / "run"}).manifest
    assert prepared(made[1], {"output": tmp_path}).manifest.model_dump() == whole.model_dump()


def test_a_model_that_is_not_finite_is_not_committed(made, tmp_path):
    model, folder = SavedModel.latest(Location.of(made[0] / "run" / "model")), Location.of(tmp_path)
    weights = Weights(safetensors.numpy.save({"bias": np.array([1, np.inf], np.float32)}))
    card = model.card.model_copy(deep=True)
    card.preprocessing.scale[0] = float("nan")
    with Claim(folder) as claim:
        for broken, name in (
            (SavedModel(model.card, weights), "bias"),
            (SavedModel(card, model.weights), "scale"),
        ):
            with pytest.raises(LgcnError, match=f"not saved.*{name}"):
                broken.commit(folder / "model", claim)
    assert not (folder / "model").exists()
