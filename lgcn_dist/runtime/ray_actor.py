"""A slot in a Ray actor, and what its failures mean."""

import re
from concurrent.futures import Future
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from lgcn_dist.errors import LgcnError, Lost
from lgcn_dist.runtime.cluster import Slot

# A worker may hear of a peer's death before Ray does, and gloo and NCCL may raise a bare RuntimeError.
_BROKEN_GROUP = re.compile(r"^Dist\w*Error|^RuntimeError.*(gloo/transport|Gloo connect|(?i:nccl))", re.DOTALL)


def _plain_error(error: BaseException, role: str) -> BaseException:
    if isinstance(error, RayTaskError):
        if _BROKEN_GROUP.match(repr(error.cause)):
            return Lost(f"A {role} lost touch with the others ({_gist(error.cause)}).")
        return error.cause if isinstance(error.cause, LgcnError | OSError) else error
    return Lost(f"A {role} was lost ({_gist(error)}).") if isinstance(error, RayError) else error


def _gist(error: BaseException) -> str:
    """The lines after the first hold ids, and causes that Ray has logged already."""
    return str(error).strip().partition("\n")[0].rstrip(". ")


class ActorSlot(Slot):
    _is_new = True

    def serve(self, recipe: list[Any], method: str, *args: Any) -> Any:
        """Every call brings the recipe, as Ray does not keep a constructor's references for a restart."""
        with self._making:
            if self._is_new and recipe:
                self._make = ray.get(recipe[0])
            self._is_new = False
        return self.call(method, *args)


class Actor:
    def __init__(self, handle: Any, role: str, recipe: list[Any]) -> None:
        """`recipe` holds a reference to the slot's `make`, if any. In a list, Ray does not fetch it."""
        self.handle, self.role, self._recipe = handle, role, recipe
        self.calls: set[Future[Any]] = set()  # those of this process that are unanswered

    def __reduce__(self) -> tuple[Any, ...]:
        return Actor, (self.handle, self.role, self._recipe)

    def submit(self, method: str, *args: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def pass_on(done: Future[Any]) -> None:
            self.calls.discard(future)
            if error := done.exception():
                future.set_exception(_plain_error(error, self.role))
            else:
                future.set_result(done.result())

        answer = self.handle.serve.remote(self._recipe, method, *args).future()
        self.calls.add(future)
        answer.add_done_callback(pass_on)
        return future
