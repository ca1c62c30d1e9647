"""Whether a call to `train` may go on with the run that its output folder holds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lgcn_dist.config import Config, load_config
from lgcn_dist.config.loading import PLACES, flatten
from lgcn_dist.errors import InputError
from lgcn_dist.jobs.run_folder import RunFolder, RunRecord, TrainResult
from lgcn_dist.training.checkpoints import Checkpoint

_FREE = (*PLACES, "retrain.", "tune.", "train.steps")


def _is_settled_by_a_run(key: str) -> bool:
    """For an address, `auto` names a cluster. A device is chosen afresh, and a column may have that name."""
    return key not in ("cluster.address", "cluster.device") and ".columns." not in key


def _inherit(config: Config, record: RunRecord, fingerprint: str, run: RunFolder) -> Config:
    """Fills in what was settled when the run began, and refuses any other difference."""
    new, saved = flatten(config.model_dump()), flatten(record.config.model_dump())
    settled = {key: saved[key] for key, value in new.items() if value == "auto" and _is_settled_by_a_run(key)}
    if settled.get("model.linear_path") == "auto":  # format 1 has no such setting, and no such path
        saved["model.linear_path"] = settled["model.linear_path"] = False
    if new["cluster.workers"] not in ("auto", saved["cluster.workers"]):
        settled = {key: value for key, value in settled.items() if not key.startswith("cluster.")}
    new |= settled
    del saved["data.target"]  # what the labels are read as is in the fingerprint
    differences = [
        f"{key} was {value} and is now {new[key]}"
        for key, value in saved.items()
        if value != new[key] and not key.startswith(_FREE)
    ]
    if fingerprint != record.fingerprint and not any(text.startswith("data.") for text in differences):
        differences.append("the input (its tables, or what they are read as) has changed")
    if differences:
        raise InputError(f"{run.location} holds another run: {'; '.join(differences)}. Choose a new output.")
    return load_config(new)


def plan_resume(run: RunFolder, config: Config, fingerprint: str) -> tuple[Config, TrainResult | None]:
    """The settings to use, and the result to repeat if there is nothing left to do. Writes nothing."""
    if (record := run.record()) is None:
        return config, None
    result = run.read_result()
    done = result["steps"] if result else Checkpoint.latest_step(run.checkpoints)
    if not (done or run.model.names()):
        return config, None
    config = _inherit(config, record, fingerprint, run)
    if int(config.train.steps) < done:
        raise InputError(
            f"{run.location} has already trained {done} steps, more than train.steps={config.train.steps}. "
            "Raise train.steps, or choose a new output."
        )
    if result and (result["stopped_early"] or done == config.train.steps) and run.has_intact_model():
        return config, result
    return config, None


@contextmanager
def reporting_refusal(run: RunFolder, config: Config) -> Iterator[None]:
    """Puts an error that is found before the claim into status.json, unless the folder is another run's."""
    try:
        yield
    except Exception as error:
        with suppress(InputError, OSError):
            if record := run.record():
                plan_resume(run, config, record.fingerprint)
            run.report_if_idle(error)
        raise
