"""Starts a job's work again when one of its processes or hosts is lost."""

from collections.abc import Callable

from lgcn_dist.config import ClusterConfig
from lgcn_dist.errors import Lost
from lgcn_dist.progress import log
from lgcn_dist.runtime.cluster import Cluster
from lgcn_dist.runtime.team import Seating


class Supervisor:
    """Reserves room for the workers, and again after each loss."""

    def __init__(self, cluster: Cluster, config: ClusterConfig) -> None:
        self.seating = Seating.reserve(cluster, config)

    def run[Result](
        self, attempt: Callable[[Seating], Result], progress: Callable[[], object] = lambda: None
    ) -> Result:
        """Calls `attempt` until it returns. It must be safe to repeat, also with fewer workers and hosts.

        Restarts are counted afresh whenever the value of `progress` has changed.
        """
        restarts, reached = 0, progress()
        while True:
            # With the settings of the first seating, so that the number of threads stays the same.
            cluster, config = self.seating.cluster, self.seating.config
            try:
                return attempt(self.seating)
            except Lost as error:
                before, reached = reached, progress()
                restarts = restarts + 1 if reached == before else 1
                if restarts > config.restarts:
                    raise Lost(
                        f"{error} Giving up, as cluster.restarts={config.restarts} allows no further restart "
                        "without progress."
                    ) from error
                log.warning("%s Restart %d of %d", error, restarts, config.restarts)
            self.seating = Seating.reserve(cluster, config)
