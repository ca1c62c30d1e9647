"""Who needs the graphs in a store, so that model folders can remove the others.

The marks are in STORE/_uses, and each name begins with an input's fingerprint:

    FINGERPRINT.reader-ID/   a claim that a live job holds
    FINGERPRINT.kept-ID      a model folder wants the graph
    FINGERPRINT.preparing    a model folder's job found no such graph, and is building it
    GRAPH.prunable           a model folder's job built it, or used it in the folder's own store
"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from lgcn_dist.config import Config
from lgcn_dist.errors import TryLater
from lgcn_dist.graph.build.plan import work_folder
from lgcn_dist.jobs.prepare import GRAPH_NAME, store_of
from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.storage.claims import CLAIMS, Claim
from lgcn_dist.storage.commits import MANIFEST


def _drop(lease: Location) -> None:
    with suppress(OSError):  # a pruner may be claiming it, and then removes it
        lease.remove()


class GraphUses:
    def __init__(self, config: Config) -> None:
        self._store, self._is_own_store = store_of(config), config.data.store is None
        self.marks = self._store / "_uses"
        # A folder's own store moves with it, so the mark there does not depend on the place.
        owner = "own" if self._is_own_store else checksum(str(Location.of(config.output or ".")))
        self._pin = f"kept-{owner}"
        self._watched: tuple[str, set[str]] | None = None  # a fingerprint, and its graphs so far

    def _graphs(self) -> dict[str, str]:
        """Fingerprints by the name of the graph, finished or not."""
        return {match[0]: match[1] for match in map(GRAPH_NAME.fullmatch, self._store.names()) if match}

    def _graphs_of(self, fingerprint: str) -> set[str]:
        return {name for name, own in self._graphs().items() if own == fingerprint}

    @contextmanager
    def reading(self, fingerprint: str, *, for_model_folder: bool = True) -> Iterator[None]:
        """Keeps the input's graphs from being pruned. Enter it before looking for them."""
        with ExitStack() as stack:
            # A reader may have no right to write. It then reads unprotected.
            with suppress(OSError):
                if for_model_folder or self.marks.exists():
                    self._hold_lease(fingerprint, stack)
                if for_model_folder:
                    self._watch(fingerprint)
                    stack.callback(self.note_prepared)
            yield

    def _hold_lease(self, fingerprint: str, stack: ExitStack) -> None:
        while True:
            lease = self.marks / f"{fingerprint}.reader-{uuid.uuid4().hex}"
            with suppress(TryLater):  # a pruner took the new folder for a dead reader's
                claim = Claim(lease).__enter__()
                stack.callback(_drop, lease)
                stack.push(claim)
                return

    def _watch(self, fingerprint: str) -> None:
        preparing, before = self.marks / f"{fingerprint}.preparing", self._graphs_of(fingerprint)
        if not before:
            preparing.write_bytes(b"")
        self._watched = fingerprint, set() if self._is_own_store or preparing.exists() else before

    def note_prepared(self) -> None:
        """Marks the graphs built since `reading` began. Those that come later are other runs'."""
        if self._watched:
            (fingerprint, before), self._watched = self._watched, None
            for name in self._graphs_of(fingerprint) - before:
                (self.marks / f"{name}.prunable").write_bytes(b"")
            (self.marks / f"{fingerprint}.preparing").remove()

    def prune(self, wanted: set[str], claim: Claim) -> None:
        """`wanted` are the fingerprints that the model folder needs, and `claim` is on that folder."""
        marks, graphs = self.marks.names(), self._graphs()
        claim.verify()
        for name in {f"{fingerprint}.{self._pin}" for fingerprint in wanted}.difference(marks):
            (self.marks / name).write_bytes(b"")
        for name in marks:
            subject, _, kind = name.partition(".")
            is_unwanted = kind == self._pin and subject not in wanted
            if is_unwanted or (kind == "prunable" and subject not in graphs):
                (self.marks / name).remove()
        for name, fingerprint in graphs.items():
            is_ours = f"{name}.prunable" in marks or f"{fingerprint}.preparing" in marks
            if is_ours and not self._is_needed(fingerprint):
                with suppress(TryLater):  # it is being built
                    self._remove(name, fingerprint)

    def _is_needed(self, fingerprint: str) -> bool:
        marks = self.marks.names()
        if any(name.startswith(f"{fingerprint}.kept-") for name in marks):
            return True
        for name in marks:
            if name.startswith(f"{fingerprint}.reader-"):
                try:
                    with Claim(self.marks / name):
                        pass
                except (TryLater, FileNotFoundError):
                    return True
                (self.marks / name).remove()
        return False

    def _remove(self, name: str, fingerprint: str) -> None:
        graph = self._store / name
        with Claim(graph):
            # A reader leaves its mark and then looks for the manifest. With the order reversed here, either
            # its mark is seen, or it finds no graph and waits for this claim to build one.
            manifest = (graph / MANIFEST).read_bytes() if (graph / MANIFEST).exists() else None
            (graph / MANIFEST).remove()
            if self._is_needed(fingerprint):
                if manifest:
                    (graph / MANIFEST).write_bytes(manifest)
                return
            # Without this, no later build takes half-removed work for finished.
            (work_folder(graph) / "sizes.json").remove()
            for part in set(graph.names()) - {CLAIMS}:
                (graph / part).remove()
        if not self._is_needed(fingerprint):
            graph.remove()
            (self.marks / f"{name}.prunable").remove()
            (self.marks / f"{fingerprint}.preparing").remove()
