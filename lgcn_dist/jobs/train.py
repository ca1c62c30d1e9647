"""`train`: prepares if needed, trains and evaluates."""

from collections.abc import Callable

from lgcn_dist.config import Config
from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import PreparedGraph
from lgcn_dist.jobs.batch_memory import check_batch_memory
from lgcn_dist.jobs.defaults import bounds_of, candidates, schedule_of, settle_like
from lgcn_dist.jobs.driver import Driver, Watch
from lgcn_dist.jobs.graph_uses import GraphUses
from lgcn_dist.jobs.inspection.problems import review_input
from lgcn_dist.jobs.label_checks import any_labels, check_examples, training_check
from lgcn_dist.jobs.prepare import ensure_graph
from lgcn_dist.jobs.race import race, use_recipe
from lgcn_dist.jobs.resume import plan_resume, reporting_refusal
from lgcn_dist.jobs.run_folder import RunFolder, RunRecord, TrainResult
from lgcn_dist.jobs.tracking.relay import require_trackers
from lgcn_dist.progress import log
from lgcn_dist.runtime.placement import check_placement, open_cluster
from lgcn_dist.runtime.supervisor import Supervisor
from lgcn_dist.runtime.team import Seating, assemble_team
from lgcn_dist.storage.claims import Claim
from lgcn_dist.tables.inputs import Inputs
from lgcn_dist.tables.named_columns import named_roles
from lgcn_dist.training.checkpoints import Checkpoint, SavedModel, TrainState
from lgcn_dist.training.model_card import ModelCard

_WARM_RATE = 0.3  # of train.lr: a new optimiser's first steps would undo much of what was learned

Start = Callable[[ModelCard], SavedModel]
"""Takes the card that fits the graph, and gives the model to begin with. Empty weights start cold."""


def _cold(card: ModelCard) -> SavedModel:
    return SavedModel(card)


def train(
    config: Config, start: Start = _cold, watch: Watch | None = None, earlier: Config | None = None
) -> TrainResult:
    """`earlier` are the settings of the model that `start` would begin from."""
    if config.output is None:
        raise InputError("output is not set. Name a folder for the run, such as output=runs/first.")
    run = RunFolder(config.output)
    run.check_usable()
    with reporting_refusal(run, config):
        require_trackers(config.track)
        inputs = Inputs(config, run=run.record())
    settled, result = plan_resume(run, config, inputs.fingerprint)
    if result is None:
        with reporting_refusal(run, config):
            check_placement(settled.cluster)
            _check_model(settled, inputs, is_new=run.record() is None)
        with Claim(run.location) as claim:
            # Whoever held the claim before may have moved the run on.
            settled, result = plan_resume(run, config, inputs.fingerprint)
            if result is None:
                reading = GraphUses(config).reading(inputs.fingerprint, for_model_folder=False)
                with run.reporting_status(claim), reading:
                    return _train(settled, inputs, run, claim, start, watch, earlier)
    run.report_if_idle(None)
    log.info("%s is already trained", run.location)
    return result


def _check_model(config: Config, inputs: Inputs, is_new: bool) -> None:
    """A user's layer is examined before anything is prepared."""
    if not config.model.is_custom:
        return
    from lgcn_dist.nn.models import examine_model

    arguments = examine_model(config.model, inputs.schema.edges.width)
    named = named_roles(config.data.columns) if is_new else set()
    for role, served_by in (("weight", {"edge_weight", "edge_attr"}), ("edge_features", {"edge_attr"})):
        if role in named and arguments.isdisjoint(served_by):
            raise InputError(
                f"data.columns.{role} would be ignored: {config.model.name} takes no "
                f"{' or '.join(sorted(served_by))}. Give the layer that argument, or leave the setting out."
            )


def _entrants(
    given: Config, graph: PreparedGraph, start: Start, earlier: Config | None
) -> dict[str, tuple[Config, SavedModel]]:
    """Returns the settings to choose among, each with its first model. A warm start keeps its recipe."""
    config = earlier and settle_like(earlier, given, graph.manifest)
    if config and (first := start(ModelCard.fit(config, graph))).weights:
        return {"earlier": (config, first)}
    configs = candidates(given, graph.manifest)
    # The recipes differ in nothing that the rest of a card is fitted to.
    card = ModelCard.fit(next(iter(configs.values())), graph)
    return {name: (its, start(card.model_copy(update={"model": its.model}))) for name, its in configs.items()}


def _train(
    given: Config,
    inputs: Inputs,
    run: RunFolder,
    claim: Claim,
    start: Start,
    watch: Watch | None,
    earlier: Config | None,
) -> TrainResult:
    with open_cluster(given.cluster) as (cluster, settings):
        supervisor, is_resumed = Supervisor(cluster, settings), bool(run.checkpoints.names())
        check = any_labels if is_resumed else training_check(given)  # its labels passed when it began
        graph = supervisor.run(lambda seating: ensure_graph(inputs, given.data.partitions, seating, check))
        manifest = graph.manifest
        check_examples(given, manifest)
        if watch and not manifest.split_size("val"):
            raise InputError("The val split is empty, and `tune` compares its trials on it.")
        data = given.data.replace(hash_ids_as=inputs.hash_ids_as)
        entrants = _entrants(
            given.replace(cluster=supervisor.seating.config, data=data), graph, start, earlier
        )
        for config, _ in () if is_resumed else entrants.values():
            check_batch_memory(config, graph, supervisor.seating.worker_memory)
        problems = [] if watch else review_input(given, graph)

        def from_last_checkpoint(seating: Seating) -> TrainResult:
            nonlocal entrants
            saved = Checkpoint.latest(run.checkpoints) if run.record() else None
            config, first = next(iter(entrants.values()))
            workers, step = len(seating.host_of_rank), saved.state.position.step if saved else 0
            log.info(
                "Training %s%s: workers %d (%s), samplers %d, shards %d",
                config.model.name,
                f" from step {step}" if step else "",
                workers,
                settings.device,
                config.cluster.samplers,
                len(manifest.shards),
            )
            with assemble_team(seating, graph, first.card, config.seed, bounds_of(config)) as team:
                if len(entrants) > 1:
                    winner = race(
                        team, {name: (its, own.card) for name, (its, own) in entrants.items()}, manifest
                    )
                    config, first = entrants[winner]
                    entrants = {winner: (config, first)}  # a restart must go on with the same one
                    use_recipe(team, config, first.card)
                run.begin(RunRecord(config, inputs.fingerprint), claim)
                training = config.train
                if first.weights:
                    training = training.replace(lr=_WARM_RATE * float(training.lr))
                checkpoint = saved or Checkpoint(TrainState(), first.weights)
                schedule = schedule_of(config, manifest, workers)
                return Driver(
                    team, run, claim, training, manifest, first.card, schedule, checkpoint, watch
                ).train(problems)

        return supervisor.run(from_last_checkpoint, progress=run.checkpoints.names)
