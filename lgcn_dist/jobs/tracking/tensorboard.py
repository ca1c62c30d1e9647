"""Event files, written through fsspec and without torch, which a cluster's driver never loads."""

import time

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from lgcn_dist.jobs.tracking.tracker import Outcome, Point, TrackedRun

_PREFIX, _SUFFIX = "events.out.tfevents.", ".lgcn_dist"


class TensorBoard:
    """Each attempt writes the whole history to a new file, so steps that a crash undid leave no trace."""

    def __init__(self, run: TrackedRun) -> None:
        folder = run.folder / "tensorboard"
        for name in folder.names():
            if name.startswith(_PREFIX) and name.endswith(_SUFFIX):
                (folder / name).remove()
        self._writer = RecordWriter((folder / f"{_PREFIX}{time.time_ns()}{_SUFFIX}").open("wb"))
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        # A TensorBoard that is watching then forgets what it has read.
        self._write(Event(wall_time=time.time(), step=0, session_log=SessionLog(status=SessionLog.START)))
        for point in run.history:
            self.add(point)

    def _write(self, event: Event) -> None:
        self._writer.write(event.SerializeToString())
        self._writer.flush()

    def add(self, point: Point) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in point.values.items()]
        self._write(Event(wall_time=point.time, step=point.step, summary=Summary(value=values)))

    def close(self, outcome: Outcome) -> None:
        self._writer.close()
