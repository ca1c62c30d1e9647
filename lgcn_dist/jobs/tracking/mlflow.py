"""A run in the MLflow store that the environment names. The caller's own active run is left alone."""

import os
from collections.abc import Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from lgcn_dist.jobs.tracking.tracker import Outcome, Point, TrackedRun

_STATUS = {"done": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}


class MLflow:
    def __init__(self, run: TrackedRun) -> None:
        self._client, note = MlflowClient(), run.folder / "mlflow.json"
        settings = {key: str(value) for key, value in run.settings.items()}
        tracked = self._find((note.read_json() or {}).get("run_id"))
        # A folder that never reached a checkpoint may begin again with other settings.
        if tracked is None or not (run.history or tracked.data.params == settings):
            tracked = self._client.create_run(self._experiment(), run_name=run.name)
            note.write_json({"run_id": tracked.info.run_id})
        self._id, known = tracked.info.run_id, tracked.data.params
        self._client.update_run(self._id, "RUNNING")
        self._client.log_batch(
            self._id,
            params=[Param(key, value) for key, value in settings.items() if key not in known],
            # A parameter cannot be changed, and a resumed run may have more steps or workers.
            tags=[RunTag(key, value) for key, value in settings.items() if known.get(key, value) != value],
        )
        latest = tracked.data.to_proto().metrics
        self._last_steps = {metric.key: metric.step for metric in latest}
        self._log(run.history)

    def _find(self, run_id: str | None) -> Run | None:
        try:
            tracked = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return tracked if tracked and tracked.info.lifecycle_stage == "active" else None

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "lgcn_dist")
        if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return given
        found = self._client.get_experiment_by_name(name)
        return found.experiment_id if found else self._client.create_experiment(name)

    def _log(self, points: Sequence[Point]) -> None:
        """Nothing can be taken out of the store, so steps that are done again are not logged again."""
        metrics = [
            Metric(name.replace("@", "_at_"), value, int(1000 * point.time), point.step)
            for point in points
            for name, value in point.values.items()
        ]
        new = [metric for metric in metrics if metric.step > self._last_steps.get(metric.key, 0)]
        self._client.log_batch(self._id, metrics=new)

    def add(self, point: Point) -> None:
        self._log([point])

    def close(self, outcome: Outcome) -> None:
        self._client.set_terminated(self._id, _STATUS[outcome])
