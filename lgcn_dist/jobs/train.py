"""`train`: prepares if needed, trains and evaluates."""

from collections.abc import Callable

from lgcn_dist.config import Config
from lgcn_dist.errors import InputError
from lgcn_dist.jobs.defaults import bounds_of, schedule_of, settle_defaults
from lgcn_dist.jobs.driver import Driver, Watch
from lgcn_dist.jobs.graph_uses import GraphUses
from lgcn_dist.jobs.label_checks import check_examples, training_check
from lgcn_dist.jobs.prepare import ensure_graph
from lgcn_dist.jobs.resume import plan_resume, reporting_refusal
from lgcn_dist.jobs.run_folder import RunFolder, RunRecord, TrainResult
from lgcn_dist.jobs.tracking.relay import require_trackers
from lgcn_dist.progress import log
from lgcn_dist.runtime.placement import check_placement, open_cluster
from lgcn_dist.runtime.supervisor import Supervisor
from lgcn_dist.runtime.team import Seating, assemble_team
from lgcn_dist.storage.claims import Claim
from lgcn_dist.tables.inputs import Inputs
from lgcn_dist.training.checkpoints import Checkpoint, SavedModel, TrainState
from lgcn_dist.training.model_card import ModelCard

_WARM_RATE = 0.3  # of train.lr: a new optimiser's first steps would undo much of what was learned

Start = Callable[[ModelCard], SavedModel]
"""Takes the card that fits the graph, and gives the model to begin with. Empty weights start cold."""


def _cold(card: ModelCard) -> SavedModel:
    return SavedModel(card)


def train(config: Config, start: Start = _cold, watch: Watch | None = None) -> TrainResult:
    if config.output is None:
        raise InputError("output is not set. Name a folder for the run, such as output=runs/first.")
    run = RunFolder(config.output)
    run.check_usable()
    with reporting_refusal(run, config):
        require_trackers(config.track)
        inputs = Inputs(config)
    settled, result = plan_resume(run, config, inputs.fingerprint)
    if result is None:
        with reporting_refusal(run, config):
            check_placement(settled.cluster)
            _check_model(settled, inputs)
        with Claim(run.location) as claim:
            # Whoever held the claim before may have moved the run on.
            settled, result = plan_resume(run, config, inputs.fingerprint)
            if result is None:
                reading = GraphUses(config).reading(inputs.fingerprint, for_model_folder=False)
                with run.reporting_status(claim), reading:
                    return _train(settled, inputs, run, claim, start, watch)
    run.report_if_idle(None)
    log.info("%s is already trained", run.location)
    return result


def _check_model(config: Config, inputs: Inputs) -> None:
    """A user's layer is examined before anything is prepared."""
    if config.model.is_custom:
        from lgcn_dist.nn.models import examine_model

        examine_model(config.model, inputs.schema.edges.width)


def _train(
    config: Config, inputs: Inputs, run: RunFolder, claim: Claim, start: Start, watch: Watch | None
) -> TrainResult:
    with open_cluster(config.cluster) as (cluster, settings):
        supervisor, check = Supervisor(cluster, settings), training_check(config)
        graph = supervisor.run(lambda seating: ensure_graph(inputs, config.data.partitions, seating, check))
        manifest = graph.manifest
        check_examples(config, manifest)
        if watch and not manifest.split_size("val"):
            raise InputError("The val split is empty, and `tune` compares its trials on it.")
        config = settle_defaults(config.replace(cluster=supervisor.seating.config), manifest)
        first, training = start(ModelCard.fit(config, graph)), config.train
        if first.weights:
            training = training.replace(lr=_WARM_RATE * float(training.lr))

        def from_last_checkpoint(seating: Seating) -> TrainResult:
            saved = Checkpoint.latest(run.checkpoints) if run.record() else None
            card, checkpoint = first.card, saved or Checkpoint(TrainState(), first.weights)
            workers = len(seating.host_of_rank)
            schedule = schedule_of(config, manifest, workers)
            step = checkpoint.state.position.step
            log.info(
                "Training %s%s: workers %d (%s), samplers %d, shards %d",
                config.model.name,
                f" from step {step}" if step else "",
                workers,
                settings.device,
                config.cluster.samplers,
                len(manifest.shards),
            )
            with assemble_team(seating, graph, card, config.seed, bounds_of(config)) as team:
                run.begin(RunRecord(config, inputs.fingerprint), claim)
                driver = Driver(team, run, claim, training, manifest, card, schedule, checkpoint, watch)
                return driver.train()

        return supervisor.run(from_last_checkpoint, progress=run.checkpoints.names)
