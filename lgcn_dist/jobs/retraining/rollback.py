"""`rollback`: makes the version before the current one current again."""

from typing import Literal, TypedDict

from lgcn_dist.errors import InputError
from lgcn_dist.jobs.retraining.model_folder import ModelFolder
from lgcn_dist.jobs.retraining.records import Record
from lgcn_dist.jobs.run_folder import RunFolder
from lgcn_dist.storage.claims import Claim


class RollbackResult(TypedDict):
    status: Literal["rolled_back"]
    version: int
    withdrawn: int


def rollback(url: str) -> RollbackResult:
    folder = ModelFolder(url)
    if not folder.exists():
        raise InputError(f"{folder.location} is not a model folder. Give the output of `retrain`.")
    with Claim(folder.location) as claim, RunFolder(url).reporting_status(claim):
        head = folder.head()
        state = head.state.model_copy(deep=True)
        if len(state.kept) < 2:
            raise InputError(f"{folder.location} keeps no earlier version to go back to.")
        withdrawn, restored = state.newest_first[:2]
        folder.read_version(state.kept[restored])  # refuses a damaged one
        # The withdrawn version's own files may be what is wrong, so its round is looked up in the records.
        promotions = {r.state.last_version: r.state for r in folder.history() if r.status == "promoted"}
        played = promotions[withdrawn].last_round if withdrawn in promotions else None
        state.withdrawn.append((played or folder.read_version(state.kept[withdrawn]).info.round).key)
        del state.kept[withdrawn]
        reason = f"Version {withdrawn} was withdrawn."
        folder.commit(Record(status="rolled_back", reason=reason, state=state), head, claim)
    return RollbackResult(status="rolled_back", version=restored, withdrawn=withdrawn)
