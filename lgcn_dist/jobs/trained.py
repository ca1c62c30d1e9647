"""Finds the model of a run, or the current one of a model folder."""

from typing import NamedTuple

from lgcn_dist.errors import InputError
from lgcn_dist.jobs.retraining.model_folder import ModelFolder
from lgcn_dist.jobs.run_folder import RunFolder, RunRecord
from lgcn_dist.storage import Location
from lgcn_dist.training.checkpoints import SavedModel


class Trained(NamedTuple):
    model: SavedModel
    record: RunRecord
    version: int | str
    folders: list[Location]
    is_model_folder: bool


def open_trained(url: str) -> Trained:
    models, run = ModelFolder(url), RunFolder(url)
    if models.exists() and (current := models.current()):
        info = current.info
        began = RunRecord(info.config, info.round.input.fingerprint)
        return Trained(current.model, began, info.number, models.parts, is_model_folder=True)
    record, model = run.record(), SavedModel.latest(run.model)
    if record is None or model is None:
        raise InputError(f"{run.location} holds no trained model. Give the output of `train` or `retrain`.")
    return Trained(model, record, model.version, [run.model, run.checkpoints], is_model_folder=False)
