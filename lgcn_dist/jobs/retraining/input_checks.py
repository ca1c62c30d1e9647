"""Compares a round's input with that of the current version."""

from collections.abc import Iterator

from lgcn_dist.config import Config
from lgcn_dist.graph.statistics.drift import Change, compare
from lgcn_dist.graph.statistics.profile import Profile
from lgcn_dist.jobs.prepare import find_graph, store_of
from lgcn_dist.jobs.retraining.model_folder import StoredVersion
from lgcn_dist.jobs.shift import find_fall, refuse_breaks
from lgcn_dist.tasks.scores import Tally
from lgcn_dist.training.model_card import ModelCard


class InputChecks:
    def __init__(self, config: Config, current: StoredVersion) -> None:
        self._config, self._info, self._card = config, current.info, current.model.card
        # A version that was stored without a profile has its graph kept for it.
        fingerprint = current.info.round.input.fingerprint
        if not self._card.profile and (graph := find_graph(store_of(config), fingerprint, "auto")):
            profile = Profile.of(graph, current.info.config.data.columns.label)
            self._card = self._card.model_copy(update={"profile": profile})

    def _lost_columns(self, candidate: ModelCard) -> Iterator[Change]:
        """Yields the features that the export has lost, wholly or in part. The user may drop any."""
        if self._config.data.columns.features != self._info.config.data.columns.features:
            return
        widths = {column.name: column.width for column in candidate.preprocessing.columns}
        for column in self._card.preprocessing.columns:
            if (width := widths.get(column.name, 0)) < column.width or column.name not in widths:
                fault = "has lost numbers" if column.name in widths else "is missing"
                yield Change(column=column.name, measure="width", before=column.width, now=width, fault=fault)

    def check(self, candidate: ModelCard, current_today: Tally | None = None) -> list[Change]:
        """Returns the drift, or refuses a gross break. `current_today` is the current version's tally."""
        changes, then, now = list(self._lost_columns(candidate)), self._card.profile, candidate.profile
        if then and now:
            changes += compare(then, now, for_training=True)
        if now and current_today:
            promoted = self._info.round.comparison
            changes += find_fall(self._card, now, promoted.candidate, current_today, promoted.examples)
        return refuse_breaks(changes, self._config)
