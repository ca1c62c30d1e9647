"""The files of a run."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NotRequired, TypedDict

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from lgcn_dist.config import Config
from lgcn_dist.config.loading import as_yaml
from lgcn_dist.errors import InputError, TryLater
from lgcn_dist.graph.labels import Label
from lgcn_dist.jobs.inspection.problems import Problem
from lgcn_dist.progress import log
from lgcn_dist.storage import Location, redact
from lgcn_dist.storage.claims import CLAIMS, Claim
from lgcn_dist.storage.location import DISK_IS_FULL, as_json
from lgcn_dist.storage.ownership import unclaimed, was_claimed
from lgcn_dist.storage.redaction import without_secrets
from lgcn_dist.storage.sealed import Damaged, read_sealed, sealed
from lgcn_dist.tasks.scores import Scores
from lgcn_dist.training.checkpoints import SavedModel

FORMAT = 2
_SECONDS_BETWEEN_UPLOADS = 10


class TrainResult(TypedDict):
    steps: int
    best_step: int
    stopped_early: bool
    classes: list[Label]
    # Runs of format 1 lack these four.
    still_improving: NotRequired[bool]  # whether train.steps ended the run before validation had stalled
    baselines: NotRequired[dict[str, dict[str, Scores]]]  # by name, then by split
    problems: NotRequired[list[Problem]]
    blend: NotRequired[dict[str, float]]  # the shares of the network and of a baseline in the model's output
    val: Scores
    test: Scores


class RunRecord(NamedTuple):
    config: Config
    fingerprint: str


class _StoredRun(BaseModel):
    """The content of run.json."""

    fingerprint: str
    config: Config
    result: dict[str, Any] | None = None  # a copy of result.json, which has no checksum of its own


class _Status(BaseModel):
    outcome: str
    reason: str | None
    retry: bool


class _LoggedLine(BaseModel):
    """What readers of metrics.jsonl rely on."""

    step: int
    elapsed: FiniteFloat
    loss: float
    data_wait: FiniteFloat
    step_time: FiniteFloat
    val_time: FiniteFloat
    checkpoint_time: FiniteFloat
    remote_share: FiniteFloat
    val: Scores | None = None


def _status(outcome: str, error: BaseException | None = None) -> dict[str, Any]:
    reason = redact(str(error) or type(error).__name__) if error else None
    return {"outcome": outcome, "reason": reason, "retry": getattr(error, "retry", outcome != "done")}


def _is_readable(line: bytes) -> bool:
    try:
        entry = _LoggedLine.model_validate_json(line)
    except ValidationError:
        return False
    return entry.val is None or "loss" in entry.val


def _whole_lines(file: Location) -> list[bytes]:
    """Returns the log's readable lines. A killed writer may have left the last one unfinished."""
    *lines, _ = (file.read_bytes() if file.exists() else b"").split(b"\n")
    readable = [line + b"\n" for line in lines if _is_readable(line)]
    if damaged := len(lines) - len(readable):
        log.warning("%s is damaged, and %d of its lines are left out", file, damaged)
    return readable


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
        own = {CLAIMS, *(place.name for place in (self.checkpoints, self.model, *files))}
        present = set(self.location.names())
        if self._record.name not in present:
            if "models.json" in present:
                raise InputError(
                    f"output: {self.location} is a model folder. Use `retrain`, or another folder."
                )
            if "tuning.json" in present:
                raise InputError(f"output: {self.location} holds a search. Use `tune`, or another folder.")
        if (clashes := unclaimed(self.location, own)) and self.record() is None:
            raise InputError(
                f"output: {self.location} is not a run folder, and a run would overwrite its "
                f"{', '.join(sorted(clashes))}. Choose another folder."
            )

    def _stored(self) -> _StoredRun | None:
        return read_sealed(
            self._record, _StoredRun, FORMAT, "Restore it from a copy, or choose a new output."
        )

    def record(self) -> RunRecord | None:
        stored = self._stored()
        return RunRecord(stored.config, stored.fingerprint) if stored else None

    def read_result(self) -> TrainResult | None:
        """Returns the result of a finished run, and None for any other."""
        if not self.result.exists() or (stored := self._stored()) is None:
            return None
        found = self.result.read_json()
        if stored.result is not None and as_json(found) != as_json(stored.result):
            log.warning("%s is damaged, so its copy in %s is used", self.result, self._record.name)
            found = stored.result
        try:
            TypeAdapter(TrainResult).validate_python(found)
        except ValidationError:
            log.warning("%s is damaged. The same `train` command writes it again", self.result)
            return None
        return found

    def has_intact_model(self) -> bool:
        try:
            return SavedModel.latest(self.model, "It is restored from the checkpoints.") is not None
        except Damaged as error:
            log.warning("%s", error)
            return False

    def status(self) -> dict[str, Any] | None:
        try:
            return _Status.model_validate(self._status.read_json()).model_dump()
        except ValidationError:
            return None

    def logged(self) -> list[dict[str, Any]]:
        return list(map(json.loads, _whole_lines(self.metrics)))

    def begin(self, record: RunRecord, claim: Claim) -> None:
        """config.yaml is for people, who may edit it. Resuming goes by run.json."""
        settings = without_secrets(record.config.model_dump(mode="json"))
        claim.write_bytes(self._config, as_yaml(settings))
        self.result.remove()
        claim.write_bytes(
            self._record, sealed({"fingerprint": record.fingerprint, "config": settings}, FORMAT)
        )

    def finish(self, result: TrainResult, claim: Claim) -> None:
        """Writes result.json, after a copy in run.json that the checksum there covers."""
        stored = self._stored()
        assert stored is not None
        claim.write_bytes(self._record, sealed(stored.model_copy(update={"result": result}), FORMAT))
        claim.write_json(self.result, result)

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
        return self._status.exists() and was_claimed(self.location)

    def report_if_idle(self, error: Exception | None) -> None:
        """The status of a call that ended before it took the claim. A folder in use is left alone."""
        status = _status("failed" if error else "done", error)
        with suppress(TryLater, OSError):
            if self._status.read_json() != status:
                with Claim(self.location, patient=False) as claim:
                    claim.write_json(self._status, status)
