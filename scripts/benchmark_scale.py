"""Takes a generated graph through every stage, and measures each command.

    python scripts/benchmark_scale.py FOLDER --nodes 1000000 --edges 15000000 [KEY=VALUE ...]

The tables stay in FOLDER for the next time. `cluster.*` settings go to every command.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from generated import generated_tables
from measure import COMMAND, logged_steps, measure, table_settings

NARROW_LGCN = (
    *("model.hidden_channels=32", "model.conv_channels=32", "model.dropout=0.5"),
    *("model.residual=false", "model.norm=none", "model.input_dropout=0", "train.averaging=0"),
)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=15_000_000)
    parser.add_argument("settings", nargs="*")
    args = parser.parse_intermixed_args()

    tables = generated_tables(args.folder, args.nodes, args.edges)
    run = Path(tempfile.mkdtemp(dir=args.folder))
    settings = [*table_settings(tables), f"output={run}", "train.steps=200", *NARROW_LGCN, *args.settings]
    cluster = [setting for setting in args.settings if setting.startswith("cluster.")]
    try:
        stages = {
            "prepare": measure(*COMMAND, "prepare", *settings, "--json"),
            "train": measure(*COMMAND, "train", *settings, "--json"),
            "predict": measure(*COMMAND, "predict", run, "--output", run / "predictions", *cluster, "--json"),
            "inspect": measure(*COMMAND, "inspect", *settings, "--json"),
            "report": measure(*COMMAND, "report", run, *cluster, "--json"),
        }
        print("| Command | Seconds | Peak memory, GB | With mapped files, GB |\n|---|---|---|---|")
        for name, stage in stages.items():
            print(f"| {name} | {stage.seconds:.1f} | {stage.memory:.2f} | {stage.resident:.2f} |")
        graph, result, predicted, inspected, _ = (json.loads(stage.stdout) for stage in stages.values())
        last = logged_steps(run)[-1]
        stored = sum(file.stat().st_size for file in (run / "graphs").rglob("*"))
        print(f"\n{graph['edges']:,} edges in {graph['partitions']} shards, {stored / 1e9:.2f} GB on disk")
        print(f"cut {graph['edge_cut']:.3f}, balance {graph['balance']}")
        print(
            f"{last['step']} steps in {last['elapsed']:.1f} s, test accuracy {result['test']['accuracy']:.3f}"
        )
        print(f"{predicted['rows']:,} predictions")
        print(f"inspect foresaw {inspected['needs']['memory'] / 1e9:.2f} GB for training")
    finally:
        shutil.rmtree(run)


if __name__ == "__main__":
    main()
