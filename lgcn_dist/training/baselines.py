"""A worker's part in the baselines: it fits them, scores them exactly, and blends one with the network."""

import copy
import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from lgcn_dist.graph.manifest import View
from lgcn_dist.graph.reader import GraphReader, State
from lgcn_dist.nn.linear_models import Blend, LinearModel
from lgcn_dist.ops.threads import sharing_cores
from lgcn_dist.tables.splits import SPLITS
from lgcn_dist.tasks.link import DotProduct, LinkTask
from lgcn_dist.tasks.scores import Tally
from lgcn_dist.tasks.task import NO_ROWS, Inferred, LabelledTask, Task, chunks
from lgcn_dist.training.encoder import Encoder
from lgcn_dist.training.inference import Inference
from lgcn_dist.training.linear_fit import LinearFit
from lgcn_dist.training.linear_sample import LinearSample
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.networks import TASKS, task_of
from lgcn_dist.training.reports import Seat

_ROWS_AT_ONCE, _OUTPUTS_AT_ONCE = 1 << 16, 1 << 20
_SCORED = (
    1 << 15
)  # a linear model is scored on a sample of a larger split, which spares a pass over the graph
_POPULARITY = State("popularity", 2)


def baseline_card(card: ModelCard) -> ModelCard:
    """Returns the card of the linear models. They read degrees only if there are no features."""
    model = card.model.replace(name="sage", degree_features=not card.preprocessing.width, node_embedding=0)
    return card.model_copy(update={"model": model})


def _on_spare_threads() -> AbstractContextManager[None]:
    """For many small operations, each of which would wait for OpenMP's threads. Large kernels get spares."""
    return sharing_cores(torch.get_num_threads() - 1, lambda: True)


class LinearRunner:
    """A linear model, with the task and the engine that run it on this worker's graph."""

    def __init__(
        self,
        graph: GraphReader,
        card: ModelCard,
        seat: Seat,
        device: torch.device,
        model: LinearModel,
        name: str,
    ) -> None:
        kind = TASKS[card.task]
        assert issubclass(kind, LabelledTask)
        model.head = kind.linear_head()
        self.model, self.encoder = model.to(device), Encoder(graph, baseline_card(card), device)
        task = task_of(card, graph, model)
        assert isinstance(task, LabelledTask)
        self.task, self.engine = task, Inference(graph, model, self.encoder, seat, None, name)
        self.sample = partial(LinearSample, graph, self.encoder, task, model)


class _Parts(NamedTuple):
    of_network: Inferred
    of_linear: Tensor


class BlendedEngine:
    """The engine of a node task's model whose output is a blend."""

    def __init__(self, graph: GraphReader, network: Inference, linear: Inference, blend: Blend) -> None:
        self._graph, self._network, self._linear, self._blend = graph, network, linear, blend
        self.share, self.own_rows = network.share, network.own_rows

    def outputs(self, view: View, split: str | None = None) -> State:
        raise NotImplementedError("only the tasks that are never blended keep the outputs of nodes")

    def parts(self, view: View, split: str | None, embeddings: bool) -> Iterator[_Parts]:
        linear = self._linear.outputs(view, split)
        for found in self._network.run(view, split, embeddings):
            yield _Parts(found, torch.from_numpy(self._graph.read_array(linear, found.nodes)))

    def run(self, view: View, split: str | None = None, embeddings: bool = False) -> Iterator[Inferred]:
        for found, of_linear in self.parts(view, split, embeddings):
            yield found._replace(output=self._blend(found.output, of_linear))


class _PopularityEngine:
    """Gives each node the vector (1, log degree), with which a pair scores by its destination's degree."""

    def __init__(self, graph: GraphReader, network: Inference) -> None:
        self._graph, self._network = graph, network
        self.share, self.own_rows, self.run = network.share, network.own_rows, network.run

    def outputs(self, view: View, split: str | None = None) -> State:
        for nodes in chunks(self.own_rows("degree"), _ROWS_AT_ONCE):
            logs = np.log1p(self._graph.seeing(view).read_array("degree", nodes))
            self._graph.write_state(_POPULARITY, nodes, np.column_stack([np.ones_like(logs), logs]))
        self._network.wait_for_all()
        return _POPULARITY


class Baselines:
    """All workers call each method together, but for `fit`. Linear models travel as safetensors."""

    def __init__(
        self, graph: GraphReader, card: ModelCard, seat: Seat, device: torch.device, network: Inference
    ) -> None:
        self._graph, self._card, self._seat, self._device, self._network = graph, card, seat, device, network
        self._runners: dict[str, LinearRunner] = {}

    def _runner(self, name: str) -> LinearRunner:
        if name not in self._runners:
            card, is_sparse = baseline_card(self._card), self._graph.manifest.features.sparse
            model = LinearModel(card.in_channels, len(card.classes) or 1, name == "neighbor_means", is_sparse)
            self._runners[name] = LinearRunner(self._graph, self._card, self._seat, self._device, model, name)
        return self._runners[name]

    def fit(self, name: str, examples: int, metric: str, choices: dict[str, None]) -> bytes:
        """Returns the weights of a linear baseline, fitted to at most so many training examples."""
        runner = self._runner(name)
        with torch.no_grad():
            runner.model.bias.copy_(runner.task.constant_output().reshape(-1))
        with _on_spare_threads():
            samples = runner.sample("train", examples), runner.sample("val", _SCORED // 4)
            LinearFit(runner.task, runner.model, *samples).run(metric, choices)
        weights = runner.model.state_dict()
        return safetensors.torch.save({key: value.cpu().clone() for key, value in weights.items()})

    def load(self, name: str, weights: bytes) -> None:
        self._runner(name).model.load_state_dict(safetensors.torch.load(weights))

    def tally(self, name: str, split: str, task: Task) -> Tally:
        """Returns a baseline's counts over this worker's share of a split. `task` is the network's."""
        if name == "popularity":
            engine = _PopularityEngine(self._graph, self._network)
            tallies = LinkTask(self._graph, DotProduct(1), None).tallies(engine, split, None)
        elif name == "constant":
            assert isinstance(task, LabelledTask)
            tallies = self._constant_tallies(task, split)
        elif self._graph.manifest.split_size(split) > _SCORED:
            return self._runner(name).sample(split, 0 if self._seat.rank else _SCORED).tally()
        else:
            runner = self._runner(name)
            tallies = runner.task.tallies(runner.engine, split, None)
        return reduce(operator.add, tallies)

    def _constant_tallies(self, task: LabelledTask, split: str) -> Iterator[Tally]:
        constant = task.constant_output()
        windows = chunks(self._network.own_rows(task.splits), _OUTPUTS_AT_ONCE // constant.shape[1] + 1)
        for window in itertools.chain([NO_ROWS], windows):
            rows = window[self._graph.read_array(task.splits, window) == SPLITS.index(split)]
            yield task.target.tally(task.labels_of(rows), constant.expand(len(rows), -1))

    def try_blends(self, name: str, shares: Sequence[tuple[float, float]], examples: int) -> list[Tally]:
        """Returns the counts of each pair of shares, over this worker's part of so many validation nodes."""
        runner = self._runner(name)
        target, constant = runner.task.target, runner.task.constant_output()
        engine = BlendedEngine(self._graph, self._network, runner.engine, Blend(runner.model, 1.0))
        kept_share = examples / self._graph.manifest.split_size("val")
        nodes, outputs = [NO_ROWS], [torch.stack([target.no_output()] * 2)]
        for found, of_linear in engine.parts("val", "val", False):
            # Keys are uniform, so this sample is the same for any number of workers.
            kept = runner.task.keys(found.nodes) / 2.0**64 <= kept_share
            nodes.append(found.nodes[kept])
            outputs.append(torch.stack([found.output[kept], of_linear[kept]]) - constant)
        labels, (network, linear) = runner.task.labels_of(np.concatenate(nodes)), torch.cat(outputs, 1)
        with _on_spare_threads():
            return [target.tally(labels, constant + own * network + other * linear) for own, other in shares]

    @torch.no_grad()
    def blend(self, name: str, network_share: float, linear_share: float) -> Blend:
        """The shares scale each part's distance from the constant answer, which goes into the bias."""
        runner = self._runner(name)
        linear = copy.deepcopy(runner.model)
        for parameter in linear.parameters():
            parameter.mul_(linear_share)
        constant = runner.task.constant_output().reshape(-1).to(self._device)
        linear.bias.add_((1 - network_share - linear_share) * constant)
        return Blend(linear, network_share)
