"""How one part of a job calls another without knowing where it runs."""

from concurrent.futures import Future
from typing import Any, Protocol


class Handle(Protocol):
    """An object in this process or in a Ray actor."""

    def submit(self, method: str, *args: Any) -> Future[Any]: ...
