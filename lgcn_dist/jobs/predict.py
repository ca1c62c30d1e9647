"""`predict`: one row for each node, as a Parquet data set."""

from collections.abc import Sequence
from typing import TypedDict

from lgcn_dist.config import Source
from lgcn_dist.graph.manifest import Label, PreparedGraph
from lgcn_dist.jobs.saved_run import SavedRun
from lgcn_dist.progress import log
from lgcn_dist.runtime.team import Team
from lgcn_dist.storage import Location
from lgcn_dist.storage.commits import checksum
from lgcn_dist.tables.predictions import PredictionFolder


class PredictResult(TypedDict):
    output: str
    model_version: int | str
    input_fingerprint: str
    classes: list[Label]
    rows: int


def predict(
    url: str, sources: Sequence[Source], output: str, embeddings: bool, overwrite: bool
) -> PredictResult:
    run = SavedRun(url, sources, for_prediction=True)
    job = checksum(f"{run.model.version} {run.fingerprint} {embeddings}")[:12]
    folder = PredictionFolder(Location.of(output), job)
    folder.check(overwrite, run.sources)

    def write_parts(team: Team, graph: PreparedGraph) -> int:
        log.info("Predicting for %s nodes", f"{graph.manifest.nodes:,}")
        # Only now that the input has proved good are older predictions given up.
        folder.check(overwrite, run.sources)
        folder.clear()
        return sum(team.each("predict", folder, embeddings))

    rows = run.perform(write_parts)
    result = PredictResult(
        output=str(folder.location),
        model_version=run.version,
        input_fingerprint=run.fingerprint,
        classes=run.model.card.classes,
        rows=rows,
    )
    folder.commit(result)
    return result
