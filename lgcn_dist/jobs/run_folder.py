"""The files of a run."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypedDict

import yaml

from lgcn_dist.config import Config
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import Label
from lgcn_dist.storage import Location, redact
from lgcn_dist.storage.claims import CLAIMS, Claim
from lgcn_dist.storage.commits import read_manifest
from lgcn_dist.tasks.scores import Scores

FORMAT = 1
_SECONDS_BETWEEN_UPLOADS = 10


class TrainResult(TypedDict):
    steps: int
    best_step: int
    stopped_early: bool
    classes: list[Label]
    val: Scores
    test: Scores


class RunRecord(NamedTuple):
    config: Config
    fingerprint: str


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    return redact(value) if isinstance(value, str) else value


class MetricsLog:
    """One JSON object a line. Lines past the step that a run goes on from are dropped."""

    def __init__(self, file: Location, up_to_step: int) -> None:
        self._file, self._pending, self._written_at = file, b"", time.monotonic()
        lines = file.read_bytes().splitlines(keepends=True) if file.exists() else []
        whole = (line for line in lines if line.endswith(b"}\n"))
        file.write_bytes(b"".join(line for line in whole if json.loads(line)["step"] <= up_to_step))

    def add(self, entry: Mapping[str, Any]) -> None:
        self._pending += json.dumps(entry).encode() + b"\n"
        # To append on an object store is to upload the whole file again.
        if self._file.is_local or time.monotonic() - self._written_at > _SECONDS_BETWEEN_UPLOADS:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            with self._file.open("ab") as file:
                file.write(self._pending)
            self._pending, self._written_at = b"", time.monotonic()


class RunFolder:
    def __init__(self, url: str) -> None:
        self.location = location = Location.of(url)
        self.checkpoints, self.model = location / "checkpoints", location / "model"
        self.metrics, self.result = location / "metrics.jsonl", location / "result.json"
        self._record, self._config = location / "run.json", location / "config.yaml"
        self._status = location / "status.json"

    def check_usable(self) -> None:
        self.location.require_folder("output")
        own = (
            self.checkpoints,
            self.model,
            self.metrics,
            self.result,
            self._record,
            self._config,
            self._status,
        )
        present = set(self.location.names())
        clashes = present & {file.name for file in own}
        if clashes and CLAIMS not in present and self.record() is None:
            raise InputError(
                f"output: {self.location} is not a run folder, and a run would overwrite its "
                f"{', '.join(sorted(clashes))}. Choose another folder."
            )

    def record(self) -> RunRecord | None:
        record = read_manifest(self._record, FORMAT)
        return RunRecord(Config.model_validate(record["config"]), record["fingerprint"]) if record else None

    def begin(self, record: RunRecord) -> None:
        """config.yaml is for people, who may edit it. Resuming goes by run.json."""
        settings = _without_secrets(record.config.model_dump(mode="json"))
        self.result.remove()
        self._config.write_bytes(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode())
        self._record.write_json({"format": FORMAT, "fingerprint": record.fingerprint, "config": settings})

    @contextmanager
    def reporting_status(self, claim: Claim) -> Iterator[None]:
        """For launchers that hide the exit code."""
        self._status.write_json({"outcome": "running", "reason": None, "retry": True})
        try:
            yield
        except BaseException as error:
            outcome = "interrupted" if isinstance(error, KeyboardInterrupt | SystemExit) else "failed"
            reason = redact(str(error) or type(error).__name__)
            with suppress(Exception):  # the error at hand matters more
                claim.verify()
                self._status.write_json(
                    {"outcome": outcome, "reason": reason, "retry": getattr(error, "retry", True)}
                )
            raise
        self._status.write_json({"outcome": "done", "reason": None, "retry": False})
