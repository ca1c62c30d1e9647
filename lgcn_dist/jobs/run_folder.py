"""The files of a run."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypedDict

from lgcn_dist.config import Config
from lgcn_dist.config.loading import as_yaml
from lgcn_dist.errors import InputError, TryLater
from lgcn_dist.graph.labels import Label
from lgcn_dist.storage import Location, redact
from lgcn_dist.storage.claims import CLAIMS, Claim
from lgcn_dist.storage.commits import read_manifest
from lgcn_dist.storage.location import DISK_IS_FULL
from lgcn_dist.storage.redaction import without_secrets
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


def _status(outcome: str, error: BaseException | None = None) -> dict[str, Any]:
    reason = redact(str(error) or type(error).__name__) if error else None
    return {"outcome": outcome, "reason": reason, "retry": getattr(error, "retry", outcome != "done")}


def _whole_lines(file: Location) -> list[bytes]:
    lines = file.read_bytes().splitlines(keepends=True) if file.exists() else []
    return [line for line in lines if line.endswith(b"}\n")]


class MetricsLog:
    """One JSON object a line. Lines past the step that a run goes on from are dropped."""

    def __init__(self, file: Location, up_to_step: int, claim: Claim) -> None:
        self._file, self._claim = file, claim
        self._pending, self._written_at = b"", time.monotonic()
        whole = _whole_lines(file)
        claim.write_bytes(file, b"".join(line for line in whole if json.loads(line)["step"] <= up_to_step))

    def add(self, entry: Mapping[str, Any]) -> None:
        self._pending += json.dumps(entry).encode() + b"\n"
        # To append on an object store is to upload the whole file again.
        if self._file.is_local or time.monotonic() - self._written_at > _SECONDS_BETWEEN_UPLOADS:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        if self._file.is_local:
            with self._file.plain_errors(), self._file.open("ab") as file:
                self._claim.verify()  # after opening, since a later successor puts a new file in its place
                file.write(self._pending)
        else:
            self._claim.write_bytes(self._file, self._file.read_bytes() + self._pending)
        self._pending, self._written_at = b"", time.monotonic()


class RunFolder:
    def __init__(self, url: str) -> None:
        self.location = location = Location.of(url)
        self.checkpoints, self.model = location / "checkpoints", location / "model"
        self.staged = self.checkpoints / "staged"
        self.metrics, self.result = location / "metrics.jsonl", location / "result.json"
        self._record, self._config = location / "run.json", location / "config.yaml"
        self._status = location / "status.json"

    def check_usable(self) -> None:
        self.location.require_folder("output")
        files = self.metrics, self.result, self._record, self._config, self._status
        own = {place.name for place in (self.checkpoints, self.model, *files)}
        present = set(self.location.names())
        if "models.json" in present:
            raise InputError(f"output: {self.location} is a model folder. Use `retrain`, or another folder.")
        clashes = present & own
        if clashes and CLAIMS not in present and self.record() is None:
            raise InputError(
                f"output: {self.location} is not a run folder, and a run would overwrite its "
                f"{', '.join(sorted(clashes))}. Choose another folder."
            )

    def record(self) -> RunRecord | None:
        record = read_manifest(self._record, FORMAT)
        return RunRecord(Config.model_validate(record["config"]), record["fingerprint"]) if record else None

    def status(self) -> dict[str, Any] | None:
        return self._status.read_json()

    def logged(self) -> list[dict[str, Any]]:
        return list(map(json.loads, _whole_lines(self.metrics)))

    def begin(self, record: RunRecord, claim: Claim) -> None:
        """config.yaml is for people, who may edit it. Resuming goes by run.json."""
        settings = without_secrets(record.config.model_dump(mode="json"))
        claim.write_bytes(self._config, as_yaml(settings))
        self.result.remove()
        stored = {"format": FORMAT, "fingerprint": record.fingerprint, "config": settings}
        claim.write_json(self._record, stored)

    @contextmanager
    def reporting_status(self, claim: Claim) -> Iterator[None]:
        """For launchers that hide the exit code."""
        claim.write_json(self._status, _status("running"))
        try:
            yield
        except BaseException as error:
            outcome = "interrupted" if isinstance(error, KeyboardInterrupt | SystemExit) else "failed"
            with suppress(Exception):  # the error at hand matters more
                if isinstance(error, OSError) and error.errno in DISK_IS_FULL:
                    claim.verify()
                    self._status.remove()  # to make room for the new one
                claim.write_json(self._status, _status(outcome, error))
            raise
        claim.write_json(self._status, _status("done"))

    def has_status(self) -> bool:
        return self._status.exists() and (self.location / CLAIMS).exists()

    def report_if_idle(self, error: Exception | None) -> None:
        """The status of a call that ended before it took the claim. A folder in use is left alone."""
        status = _status("failed" if error else "done", error)
        with suppress(TryLater, OSError):
            if self._status.read_json() != status:
                with Claim(self.location, patient=False) as claim:
                    claim.write_json(self._status, status)
