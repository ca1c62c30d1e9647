"""The `lgcn-dist` command."""

import atexit
import gc
import json
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Annotated, Any, NoReturn

import typer

import lgcn_dist
from lgcn_dist.errors import LgcnError

_INTERRUPTED = 130
_PASSES_BETWEEN_FULL_ONES = 1000  # of the garbage collector; Python's own figure is 10
# Listed again here, because the modules that define them are slow to import.
DATASETS = [
    "synthetic", "cora", "citeseer", "pubmed", "ppi",
    "ogbn-arxiv", "ogbn-products", "ogbn-proteins", "ogbn-papers100M",
]  # fmt: skip
_TABLES = "data.edges=edges/ data.nodes=nodes.parquet"


def _examples(*commands: str) -> str:
    return "\n  lgcn-dist ".join(["\b\nExamples:", *commands])  # \b keeps the lines from being joined


def _complete_setting(incomplete: str) -> list[str]:
    """With no match, the shell completes a file's name."""
    from lgcn_dist.config.loading import KEYS

    return [f"{key}=" for key in KEYS if key.startswith(incomplete)]


app = typer.Typer(
    help="Train graph neural networks on large graphs stored as Parquet.",
    epilog=_examples(
        "demo",
        f"inspect {_TABLES}",
        f"train {_TABLES} output=runs/first",
        "report runs/first",
        "predict --help",
    ),
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Settings = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CONFIG] [KEY=VALUE]...",
        help="A YAML file, then overrides such as model.name=gcn.",
        autocompletion=_complete_setting,
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...", help="data.* and cluster.* only.", autocompletion=_complete_setting
    ),
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="The output folder of `train` or `retrain`.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else, on stdout.")]
Size = Annotated[int | None, typer.Option(help="For synthetic.")]


def _fail(message: object, code: int) -> NoReturn:
    from lgcn_dist.storage import redact

    print(redact(str(message)), file=sys.stderr)
    raise typer.Exit(code)


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_as_text(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_text, value[:20]))}{', …' * (len(value) > 20)}]"
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _holds_mappings(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(isinstance(x, Mapping) for x in value.values())


def _as_lines(result: Mapping[str, Any]) -> str:
    """A line for each key. A mapping of mappings gets an indented line for each of its entries."""
    lines = []
    for key, value in result.items():
        if not _holds_mappings(value):
            lines.append(f"{key}: {_as_text(value)}")
            continue
        lines.append(f"{key}:")
        for name, entry in value.items():
            parts = "; ".join(f"{part} {_as_text(item)}" for part, item in entry.items())
            lines.append(f"  {name}: {parts if _holds_mappings(entry) else _as_text(entry)}")
    return "\n".join(lines)


def _run(job: Callable[[], Any], as_json: bool, as_text: Callable[[Any], str] = _as_lines) -> None:
    try:
        with redirect_stdout(sys.stderr):  # stdout is for the result alone
            result = job()
    except (LgcnError, OSError) as error:
        _fail(f"Error: {error}", getattr(error, "exit_code", 1))
    except KeyboardInterrupt as error:
        _fail(str(error) or "Interrupted.", _INTERRUPTED)
    print(json.dumps(result) if as_json else as_text(result))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"lgcn-dist {version('lgcn_dist')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """The options that come before a command."""


@app.command(epilog=_examples("demo", "demo --output /tmp/demo"))
def demo(
    output: Annotated[
        str, typer.Option(help="Where the data, the run and the predictions go.")
    ] = "runs/demo",
    as_json: Json = False,
) -> None:
    """Generate a graph and run the whole job on an embedded Ray."""
    _run(lambda: lgcn_dist.demo(output), as_json)


@app.command(
    epilog=_examples(
        "dataset synthetic data/small --nodes 10000 --edges 100000",
        "dataset cora data/cora",
        "dataset ogbn-arxiv data/arxiv --raw downloads/arxiv.zip",
    )
)
def dataset(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help=f"{', '.join(DATASETS)}.", autocompletion=lambda: DATASETS)
    ],
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder for the tables.")],
    nodes: Size = None,
    edges: Size = None,
    features: Size = None,
    classes: Size = None,
    seed: Size = None,
    raw: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Instead of a download: the original files' folder, or OGB's zip."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a generated or public data set as Parquet tables."""
    sizes = {"nodes": nodes, "edges": edges, "features": features, "classes": classes, "seed": seed}
    given = {key: value for key, value in sizes.items() if value is not None}
    _run(lambda: lgcn_dist.dataset(name, folder, raw=raw, **given), as_json)


@app.command(epilog=_examples(f"prepare {_TABLES} data.store=graphs data.partitions=8"))
def prepare(settings: Settings = None, as_json: Json = False) -> None:
    """Build the partitioned graph, unless it is already prepared."""
    _run(lambda: lgcn_dist.prepare(*settings or []), as_json)


@app.command(
    epilog=_examples(
        f"inspect {_TABLES}",
        "inspect task=link data.edges=follows.csv data.directed=true",
        "inspect config.yaml --json",
    )
)
def inspect(settings: Settings = None, as_json: Json = False) -> None:
    """Describe the graph and what is wrong with it."""
    from lgcn_dist.jobs.inspection.text import as_text

    _run(lambda: lgcn_dist.inspect(*settings or []), as_json, as_text)


@app.command(
    epilog=_examples(
        f"train {_TABLES} output=runs/first",
        "train config.yaml model.name=gcn cluster.workers=2 track=tensorboard output=runs/gcn",
        "train task=link data.edges=follows.csv output=runs/links",
    )
)
def train(settings: Settings = None, as_json: Json = False) -> None:
    """Prepare if needed, train and evaluate. Run it again to resume."""
    _run(lambda: lgcn_dist.train(*settings or []), as_json)


@app.command(epilog=_examples(f"retrain config.yaml {_TABLES} output=models/churn --json"))
def retrain(settings: Settings = None, as_json: Json = False) -> None:
    """Train on new input, and promote the model if it is good enough."""
    _run(lambda: lgcn_dist.retrain(*settings or []), as_json)


@app.command(epilog=_examples("rollback models/churn"))
def rollback(
    models: Annotated[str, typer.Argument(metavar="MODELS", help="The output folder of `retrain`.")],
    as_json: Json = False,
) -> None:
    """Make the previous version current again."""
    _run(lambda: lgcn_dist.rollback(models), as_json)


@app.command(
    epilog=_examples(
        "tune config.yaml tune.trials=20 output=runs/search", "train runs/search/best.yaml output=runs/best"
    )
)
def tune(settings: Settings = None, as_json: Json = False) -> None:
    """Search hyper-parameters on validation. Run it again to resume."""
    _run(lambda: lgcn_dist.tune(*settings or []), as_json)


@app.command(epilog=_examples("evaluate runs/first", f"evaluate models/churn {_TABLES}"))
def evaluate(run: Run, overrides: Overrides = None, as_json: Json = False) -> None:
    """Score a run's best model on its graph, or on another."""
    _run(lambda: lgcn_dist.evaluate(run, *overrides or []), as_json)


@app.command(
    epilog=_examples(
        "predict runs/first --output scores --embeddings",
        f"predict models/churn {_TABLES} --output scores/today",
        "predict runs/links --output suggestions --top-k 20",
    )
)
def predict(
    run: Run,
    output: Annotated[str, typer.Option(metavar="DIR", help="The folder for the predictions.")],
    overrides: Overrides = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add the last hidden layer.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Delete whatever DIR holds.")] = False,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="For task=link: each node's K best new neighbours.")
    ] = None,
    pairs: Annotated[
        str | None, typer.Option(metavar="TABLE", help="For task=link: score these pairs.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a Parquet row for each node, graph or given pair."""
    options: dict[str, Any] = {"output": output, "embeddings": embeddings, "overwrite": overwrite}
    _run(lambda: lgcn_dist.predict(run, *overrides or [], top_k=top_k, pairs=pairs, **options), as_json)


@app.command(epilog=_examples("report runs/first", "report models/churn --output churn.html"))
def report(
    run: Run,
    overrides: Overrides = None,
    output: Annotated[str | None, typer.Option(metavar="FILE", help="By default RUN/report.html.")] = None,
    as_json: Json = False,
) -> None:
    """Write one HTML page about a run or a model folder."""
    _run(lambda: lgcn_dist.report(run, *overrides or [], output=output), as_json)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    # torch and numba load hundreds of thousands of objects that never become garbage. Looking them over,
    # again and again as they load and once more at exit, would take a fifth of a short run.
    gc.set_threshold(*gc.get_threshold()[:2], _PASSES_BETWEEN_FULL_ONES)
    atexit.register(gc.freeze)
    app(prog_name="lgcn-dist")
