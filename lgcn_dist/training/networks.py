"""The network and the task that a model's card describes."""

from lgcn_dist.graph.reader import GraphReader
from lgcn_dist.nn.models import build_model
from lgcn_dist.nn.network import Network
from lgcn_dist.tasks.graph import GraphTask
from lgcn_dist.tasks.link import LinkTask
from lgcn_dist.tasks.node import NodeTask
from lgcn_dist.tasks.targets import TARGETS
from lgcn_dist.tasks.task import Task
from lgcn_dist.training.model_card import ModelCard

TASKS: dict[str, type[Task]] = {"node": NodeTask, "link": LinkTask, "graph": GraphTask}


def network_of(card: ModelCard) -> Network:
    channels, head = TASKS[card.task].make_head(card.model, len(card.classes) or 1, card.directed)
    network = build_model(card.model, card.in_channels, channels, card.edge_preprocessing.for_edges().width)
    network.head = head
    return network


def task_of(card: ModelCard, graph: GraphReader, network: Network) -> Task:
    classes = graph.manifest.labels.classes
    target = TARGETS[card.target.kind](card.target, card.classes, classes) if card.target else None
    return TASKS[card.task](graph, network.head, target)
