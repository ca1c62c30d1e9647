"""Prints the accuracy table of docs/task-results.md: each example, a plain PyG model and a trivial baseline.

    python scripts/benchmark_tasks.py DATA FOLDER [NAME ...]
    python scripts/benchmark_tasks.py DATA FOLDER NAME --seeds 1 --try train.lr=0.003

DATA holds a folder of Parquet tables for each set. Finished rows stay in FOLDER; naming a row measures it
again. `--try` changes settings for both sides, and prints validation scores alone.
"""

import argparse
import json
import logging
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from task_peers import PEERS, Outputs
from task_sets import LabelledSet, LinkSet, Scores, matrix_of

import lgcn_dist
from lgcn_dist.config import Config, load_config

EXAMPLES = Path(__file__).parents[1] / "examples"


@dataclass(frozen=True)
class Case:
    example: str
    settings: tuple[str, ...] = ()
    peer_settings: tuple[str, ...] = ()  # where its own validation scores chose otherwise than the example
    peer_hides_targets: bool = False


CASES = {
    "tolokers": Case("tolokers"),
    "wiki_chameleon": Case("wiki_chameleon"),
    "deezer_hu": Case("deezer_hu"),
    "twitch": Case("twitch"),
    "mutag": Case("mutag"),
    "proteins": Case("proteins"),
    "esol": Case("esol"),
    "esol_without_bonds": Case("esol", ("data.columns.edge_features=[]",)),
    "cora_links": Case("cora_links", peer_hides_targets=True),
    "college_msg": Case("college_msg", peer_settings=("train.lr=0.003",), peer_hides_targets=True),
}


def config_of(case: Case, data: Path, *settings: str) -> Config:
    """The example's, with the tables read from `data`."""
    example = EXAMPLES / f"{case.example}.yaml"
    given = load_config(example).data.model_dump(include={"nodes", "edges", "graphs"})
    tables = {name: data / Path(*Path(urls[0]).parts[-2:]) for name, urls in given.items() if urls}
    return load_config(example, {"data": tables, "cluster.threads": 1}, *case.settings, *settings)


def labelled_outputs(tables: LabelledSet, run: Path) -> Outputs:
    classes = lgcn_dist.predict(run, output=run / "predictions")["classes"]
    rows = pq.read_table(run / "predictions").sort_by("graph_id" if tables.config.task == "graph" else "id")
    if tables.kind == "regression":
        return lambda _: tables.transformed(rows["prediction"].to_numpy())[:, None]
    chances = matrix_of(rows["probabilities"])
    if tables.kind == "binary":
        return lambda _: chances[:, [classes.index(1)]]
    output = np.zeros(tables.labels.shape)  # a label that training never met is never predicted
    output[:, np.searchsorted(tables.names, classes)] = chances
    return lambda _: output


def link_outputs(tables: LinkSet, run: Path) -> Outputs:
    """`predict` passes messages along all the edges that it is given, so it gets those of training."""
    edges = run.parent / "training-edges.parquet"
    pq.write_table(tables.edges.filter(tables.splits == "train"), edges)

    def outputs(split: str) -> np.ndarray:
        (src, dst), pairs = tables.pairs[split], run / f"{split}.parquet"
        pq.write_table(pa.table({"src": src.ravel(), "dst": dst.ravel()}), pairs)
        data = {"edges": edges, "nodes": tables.config.data.nodes}
        lgcn_dist.predict(run, output=run / split, pairs=pairs, data=data)
        rows, scores = pq.read_table(run / split), np.full((tables.nodes, tables.nodes), np.nan, np.float32)
        scores[rows["src"].to_numpy(), rows["dst"].to_numpy()] = rows["score"].to_numpy()
        return scores[src, dst]

    return outputs


def our_scores(tables: LabelledSet | LinkSet, config: Config, split: str, seed: int, folder: Path) -> Scores:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        run, settings = Path(scratch, "run"), config.model_dump(exclude_unset=True)
        lgcn_dist.train(settings, {"data.store": folder / "graphs"}, seed=seed, output=run)
        outputs = link_outputs(tables, run) if isinstance(tables, LinkSet) else labelled_outputs(tables, run)
        return tables.scores(outputs(split), split)


def peer_scores(tables: LabelledSet | LinkSet, config: Config, split: str, seed: int, hides: bool) -> Scores:
    torch.manual_seed(seed)
    outputs = PEERS[config.task](tables, config, **({"hidden_share": 0.2} if hides else {}))
    return tables.scores(outputs(split), split)


def tables_of(config: Config) -> LabelledSet | LinkSet:
    return (LinkSet if config.task == "link" else LabelledSet)(Path(config.data.edges[0]).parent, config)


def measure_case(case: Case, args: argparse.Namespace) -> dict:
    config, split = config_of(case, args.data, *args.tried), "val" if args.tried else "test"
    peer_config = config_of(case, args.data, *case.peer_settings, *args.tried)
    tables, seeds = tables_of(config), range(args.seeds)
    return {
        "model": config.model.name,
        "ours": [our_scores(tables, config, split, seed, args.folder) for seed in seeds],
        "peer": [peer_scores(tables, peer_config, split, seed, case.peer_hides_targets) for seed in seeds],
        "trivial": tables.trivial(split),
    }


def mean_and_spread(values: list[float]) -> str:
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else "")


def print_rows(name: str, result: dict) -> None:
    baseline, trivial = result["trivial"]
    for metric, value in trivial.items():
        sides = (mean_and_spread([scores[metric] for scores in result[side]]) for side in ("ours", "peer"))
        cells = name, result["model"], metric, *sides, f"{value:.3f} ({baseline})"
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--try", dest="tried", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    if unknown := set(args.names) - set(CASES):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    logging.getLogger("lgcn_dist").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", "Sparse")
    torch.set_num_threads(1)
    args.folder.mkdir(parents=True, exist_ok=True)

    print("| Set | Model | Metric | Ours | PyG | Trivial |\n|---|---|---|---|---|---|")
    for name in args.names or CASES:
        saved = args.folder / f"{name}.json"
        if args.tried:
            print_rows(name, measure_case(CASES[name], args))
            continue
        if args.names or not saved.exists():
            saved.write_text(json.dumps(measure_case(CASES[name], args)))
        print_rows(name, json.loads(saved.read_text()))


if __name__ == "__main__":
    main()
