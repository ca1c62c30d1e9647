"""The `lgcn-dist` command."""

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

app = typer.Typer(
    help="Train graph neural networks on large graphs stored as Parquet.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Settings = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CONFIG] [KEY=VALUE]...", help="A YAML file, then overrides such as model.name=gcn."
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="data.* and cluster.* only.")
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


def _run(job: Callable[[], Mapping[str, Any]], as_json: bool) -> None:
    try:
        with redirect_stdout(sys.stderr):  # stdout is for the result alone
            result = job()
    except (LgcnError, OSError) as error:
        _fail(f"Error: {error}", getattr(error, "exit_code", 1))
    except KeyboardInterrupt as error:
        _fail(str(error) or "Interrupted.", _INTERRUPTED)
    lines = (f"{key}: {_as_text(value)}" for key, value in result.items())
    print(json.dumps(result) if as_json else "\n".join(lines))


@app.command()
def demo(
    output: Annotated[
        str, typer.Option(help="Where the data, the run and the predictions go.")
    ] = "runs/demo",
    as_json: Json = False,
) -> None:
    """Generate a graph and run the whole job on an embedded Ray."""
    _run(lambda: lgcn_dist.demo(output), as_json)


@app.command()
def dataset(
    name: Annotated[str, typer.Argument(metavar="NAME", help="synthetic, cora, citeseer, pubmed or ppi.")],
    folder: Annotated[str, typer.Argument(metavar="DIR")],
    nodes: Size = None,
    edges: Size = None,
    features: Size = None,
    classes: Size = None,
    seed: Size = None,
    raw: Annotated[str | None, typer.Option(help="A folder with a public set's original files.")] = None,
    as_json: Json = False,
) -> None:
    """Write a generated or public data set as Parquet tables."""
    sizes = {"nodes": nodes, "edges": edges, "features": features, "classes": classes, "seed": seed}
    given = {key: value for key, value in sizes.items() if value is not None}
    _run(lambda: lgcn_dist.dataset(name, folder, raw=raw, **given), as_json)


@app.command()
def prepare(settings: Settings = None, as_json: Json = False) -> None:
    """Build the partitioned graph, unless it is already prepared."""
    _run(lambda: lgcn_dist.prepare(*settings or []), as_json)


@app.command()
def train(settings: Settings = None, as_json: Json = False) -> None:
    """Prepare if needed, train and evaluate. Run it again to resume."""
    _run(lambda: lgcn_dist.train(*settings or []), as_json)


@app.command()
def retrain(settings: Settings = None, as_json: Json = False) -> None:
    """Train on new input, and promote the model if it is good enough."""
    _run(lambda: lgcn_dist.retrain(*settings or []), as_json)


@app.command()
def rollback(
    models: Annotated[str, typer.Argument(metavar="MODELS", help="The output folder of `retrain`.")],
    as_json: Json = False,
) -> None:
    """Make the previous version current again."""
    _run(lambda: lgcn_dist.rollback(models), as_json)


@app.command()
def tune(settings: Settings = None, as_json: Json = False) -> None:
    """Search hyper-parameters on validation. Run it again to resume."""
    _run(lambda: lgcn_dist.tune(*settings or []), as_json)


@app.command()
def evaluate(run: Run, overrides: Overrides = None, as_json: Json = False) -> None:
    """Score a run's best model on its graph, or on another."""
    _run(lambda: lgcn_dist.evaluate(run, *overrides or []), as_json)


@app.command()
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
    """Write one prediction for each node, graph or given pair, as Parquet."""
    options: dict[str, Any] = {"output": output, "embeddings": embeddings, "overwrite": overwrite}
    _run(lambda: lgcn_dist.predict(run, *overrides or [], top_k=top_k, pairs=pairs, **options), as_json)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    app(prog_name="lgcn-dist")
