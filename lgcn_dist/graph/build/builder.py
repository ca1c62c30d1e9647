"""Runs the tasks of `prepare`, and remembers the finished ones."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from lgcn_dist.errors import InputError
from lgcn_dist.graph.build.plan import Plan
from lgcn_dist.graph.manifest import FORMAT
from lgcn_dist.storage.scratch import Scratch
from lgcn_dist.storage.sealed import read_sealed, sealed

BEGIN_AGAIN = "Preparing must begin again."  # since a task may have removed the files that it read

Task = Callable[..., Any]
"""Takes a builder, its own number and further arguments. Writes files, and returns a little JSON."""


class Builder:
    def __init__(self, plan: Plan, job: str) -> None:
        if not plan.work.exists():
            raise InputError(
                f"A host of the cluster cannot see {plan.graph}. Set output or data.store to a place that "
                "all hosts share, such as s3://bucket/folder."
            )
        self.plan = plan
        self.scratch = Scratch(job)

    def run(self, stage: str, task: Task, index: int, *args: Any) -> Any:
        receipt = self.plan.file("done", f"{stage}-{index}")
        if done := read_sealed(receipt, dict, FORMAT, BEGIN_AGAIN):
            return done["result"]
        result = task(self, index, *args)
        receipt.write_bytes(sealed({"result": result}, FORMAT), durable=False)
        pa.default_memory_pool().release_unused()
        return result

    def close(self) -> None:
        self.scratch.close()
