"""`predict`: one row for each node, graph or given pair, as a Parquet data set."""

from collections.abc import Sequence
from typing import TypedDict

from lgcn_dist.config import Source
from lgcn_dist.config.values import absolute
from lgcn_dist.errors import InputError
from lgcn_dist.graph.labels import Label
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.graph.statistics.drift import Change
from lgcn_dist.jobs.outputs import tables_of
from lgcn_dist.jobs.saved_run import SavedRun, on_the_newest_model
from lgcn_dist.progress import log
from lgcn_dist.runtime.team import Team
from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import checksum
from lgcn_dist.tables.pairs import Pairs
from lgcn_dist.tables.predictions import PredictionFolder, Request

_TOP_K, _LARGEST_TOP_K = 10, 1000


class PredictResult(TypedDict):
    output: str
    model_version: int | str
    input_fingerprint: str
    classes: list[Label]
    rows: int
    drift: list[Change]


def _request(run: SavedRun, embeddings: bool, top_k: int | None, pairs: str | None) -> Request:
    if run.config.task != "link":
        if pairs or top_k is not None:
            raise InputError(
                f"--pairs and --top-k are for task=link, and this model's task is {run.config.task}."
            )
        return Request(embeddings)
    if pairs:
        if embeddings or top_k is not None:
            raise InputError(
                "--pairs writes a row for each pair. Ask for --top-k or --embeddings in another call."
            )
        return Request(pairs=Pairs([absolute(pairs)], run.config.data, run.id_type))
    top_k = (0 if embeddings else _TOP_K) if top_k is None else top_k
    if not 1 - embeddings <= top_k <= _LARGEST_TOP_K:
        raise InputError(f"--top-k must be from 1 to {_LARGEST_TOP_K}.")
    return Request(embeddings, top_k)


@on_the_newest_model
def predict(
    url: str,
    sources: Sequence[Source],
    output: str,
    embeddings: bool = False,
    overwrite: bool = False,
    top_k: int | None = None,
    pairs: str | None = None,
) -> PredictResult:
    run = SavedRun(url, sources, for_prediction=True)
    request = _request(run, embeddings, top_k, pairs)
    asked = f"{embeddings} {request.top_k} {request.pairs and request.pairs.fingerprint}"
    job = checksum(f"{run.model.version} {run.fingerprint} {asked}")[:12]
    folder = PredictionFolder(Location.of(output), job)
    precious = run.sources + (request.pairs.locations if request.pairs else [])
    tables = tables_of(run.config) + ([absolute(pairs)] if pairs else [])
    folder.check(overwrite, precious, tables)
    draft: PredictionFolder | None = None

    def write_parts(team: Team, graph: PreparedGraph) -> int:
        nonlocal draft
        nodes = graph.manifest.nodes
        log.info("Predicting on %s nodes", f"{nodes:,}")
        if request.top_k:
            log.info("The top %d are exact, so all %s pairs are scored", request.top_k, f"{nodes**2:,}")
        if request.pairs and not sum(team.each("count_pairs", request.pairs)):
            raise InputError("--pairs has no pair of known nodes.")
        folder.check(overwrite, precious, tables)  # preparing may have taken hours
        if draft:
            folder.discard(draft)  # of the workers that were lost
        draft = folder.begin()
        return sum(team.each("predict", draft, request))

    try:
        rows = run.perform(write_parts)
        result = PredictResult(
            output=str(folder.location),
            model_version=run.version,
            input_fingerprint=run.fingerprint,
            classes=run.model.card.classes,
            rows=rows,
            drift=run.drift,
        )
        assert draft is not None
        draft.seal(result)
    except BaseException:
        if draft:
            folder.discard(draft)
        raise
    folder.take_over(draft)
    return result
