"""The result of `inspect`, for a terminal."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.filesize import decimal

from lgcn_dist.graph.statistics.distribution import Distribution
from lgcn_dist.jobs.inspect import InspectResult
from lgcn_dist.tables.problems import describe, listing

_BAR, _MOST_CLASSES, _WIDTH = 30, 15, 98
_CLEANED = {
    "repeated_edges": "repeated edges merged",
    "self_loops": "self-loops dropped",
    "dropped_edges": "edges to unknown nodes dropped",
    "added_nodes": "nodes added from the edges",
    "held_out_repeats": "held-out edges not scored, as an earlier split has them",
    "empty_graphs": "graphs without nodes",
}


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))
        yield "  ".join([first + " " * (widths[0] - cell_len(first)), *cells])


def _distribution(found: Distribution) -> Iterator[str]:
    yield (
        f"least {found['least']:,}, median {found['median']:,}, mean {found['mean']:,.1f}, "
        f"99th percentile {found['p99']:,}, most {found['most']:,}"
    )
    bins, fullest = found["bins"], max(each["count"] for each in found["bins"])
    spans = ("-".join(f"{end:,}" for end in sorted({each["least"], each["most"]})) for each in bins)
    lines = _aligned([(span, f"{each['count']:,}") for span, each in zip(spans, bins, strict=True)])
    for line, each in zip(lines, bins, strict=True):
        yield f"{line}  {'#' * round(_BAR * each['count'] / fullest)}".rstrip()


def _graph(result: InspectResult) -> Iterator[str]:
    components, nodes = result["components"], result["nodes"]
    yield f"{nodes:,} nodes, {result['edges']:,} {'directed' if result['directed'] else 'undirected'} edges"
    yield (
        f"components: {components['count']:,}, the largest with {components['most'] / nodes:.1%} of the "
        f"nodes; isolated nodes: {result['isolated']:,}"
    )
    yield f"shards: {result['partitions']}, cutting {result['edge_cut']:.1%} of the edges"
    yield f"prepared in {result['graph']}"


def _labels(result: InspectResult) -> Iterator[str]:
    splits, classes = result["splits"], result["classes"]
    if not any(splits.values()):
        return
    shown = sorted(range(len(classes)), key=lambda place: -result["counts"]["train"][place])[:_MOST_CLASSES]
    rows = [
        (*describe([classes[place]]), *(f"{result['counts'][split][place]:,}" for split in splits))
        for place in shown
    ]
    yield from _aligned([("", *splits), ("all", *(f"{size:,}" for size in splits.values())), *rows])
    if len(classes) > len(shown):
        yield f"and {len(classes) - len(shown):,} rarer classes, which --json lists"
    if quantity := result["quantity"]:
        yield "in training: " + ", ".join(f"{name} {value:g}" for name, value in quantity.items())


def _homophily(result: InspectResult) -> Iterator[str]:
    if not (found := result["homophily"]):
        return
    if found["same"] is None:
        yield f"neighbours' labels have a correlation of {found['adjusted']:.2f}"
    else:
        yield f"{found['same']:.1%} of labels are shared with a neighbour; by chance, {found['chance']:.1%}"
        yield f"adjusted: {found['adjusted']:.2f}, where 0 is chance and 1 is always"
    yield f"over the {found['edges']:,} edges between training nodes"


def _features(result: InspectResult) -> Iterator[str]:
    units = {"vector": "{:,} numbers", "category": "{:,} categories"}
    for title, columns in (("nodes", result["features"]), ("edges", result["edge_features"])):
        texts = [
            f"{each['name']!r} ({units.get(each['kind'], each['kind']).format(each['width'])})"
            for each in columns
        ]
        yield from textwrap.wrap(f"{title}: {listing(texts) or 'none'}", _WIDTH, subsequent_indent="  ")


def _needs(result: InspectResult) -> Iterator[str]:
    if needs := result["needs"]:
        yield f"memory: about {decimal(needs['memory'])}, with cluster.workers={needs['workers']}"
        yield f"prepared graph: {decimal(needs['graph_disk'])}"
        yield f"scratch disk: about {decimal(needs['scratch_disk'])}"
        if needs["checkpoint_disk"]:
            yield f"checkpoints of the nodes' learned vectors: up to {decimal(needs['checkpoint_disk'])}"


def _problems(result: InspectResult) -> Iterator[str]:
    for problem in result["problems"]:
        yield from textwrap.wrap(problem["message"], _WIDTH, initial_indent="- ", subsequent_indent="  ")
    if not result["problems"]:
        yield "none found"


def as_text(result: InspectResult) -> str:
    seen = " in training" if result["task"] == "link" else ""
    cleaned = [f"{_CLEANED.get(what, what)}: {count:,}" for what, count in result["cleaned"].items() if count]
    sections: dict[str, Iterable[str]] = {
        "Graph": _graph(result),
        "Merged or dropped": cleaned or ["nothing"],
        ("Incoming degree" if result["directed"] else "Degree") + seen: _distribution(result["degrees"]),
        "Nodes in a graph": _distribution(result["graph_sizes"]) if result["graph_sizes"] else (),
        f"Labels ({result['target']})" if result["target"] else "Edges by split": _labels(result),
        "Homophily": _homophily(result),
        "Features": _features(result),
        "Training needs": _needs(result),
        "Problems": _problems(result),
    }
    bodies = {title: "".join(f"\n  {line}" for line in lines) for title, lines in sections.items()}
    return "\n\n".join(title + body for title, body in bodies.items() if body)
