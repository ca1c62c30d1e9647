"""The files of a search."""

from collections.abc import Iterable

from lgcn_dist.config import Config
from lgcn_dist.config.loading import as_yaml
from lgcn_dist.errors import InputError
from lgcn_dist.jobs.tuning.records import Study
from lgcn_dist.storage import Location
from lgcn_dist.storage.claims import CLAIMS, Claim
from lgcn_dist.storage.ownership import unclaimed
from lgcn_dist.storage.redaction import without_secrets
from lgcn_dist.storage.sealed import read_sealed, sealed

FORMAT = 2


class TuningFolder:
    def __init__(self, url: str) -> None:
        self.url, self.location = url.rstrip("/"), Location.of(url)
        self.best = self.location / "best.yaml"
        self._study, self._trials = self.location / "tuning.json", self.location / "trials"

    def check_usable(self) -> None:
        self.location.require_folder("output")
        own = {self.best.name, self._study.name, self._trials.name}
        clashes = (own | {"run.json", "models.json"}).intersection(self.location.names())
        clashes |= unclaimed(self.location, {CLAIMS, "status.json"})
        if clashes and self.study() is None:
            raise InputError(
                f"output: {self.location} holds {', '.join(sorted(clashes))}, and no search to go on with. "
                "Choose another folder."
            )

    def study(self) -> Study | None:
        return read_sealed(self._study, Study, FORMAT, "Restore it from a copy, or choose a new output.")

    def save(self, study: Study, claim: Claim) -> None:
        claim.write_bytes(self._study, sealed(without_secrets(study.model_dump(mode="json")), FORMAT))

    def run_url(self, trial: int, seed: int) -> str:
        return f"{self.url}/{self._trials.name}/{trial}/seed-{seed}"

    def keep_only(self, trials: Iterable[int], claim: Claim) -> None:
        losers = set(filter(str.isdigit, self._trials.names())) - set(map(str, trials))
        claim.verify()
        for name in losers:
            (self._trials / name).remove()

    def write_best(self, config: Config, claim: Claim) -> None:
        """Only what was given or searched, so that `auto` still follows the graph that it is used on."""
        settings = without_secrets(config.model_dump(mode="json", exclude_unset=True, exclude={"tune"}))
        claim.write_bytes(self.best, as_yaml(settings))
