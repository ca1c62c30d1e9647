"""Times lgcn_dist beside DGL and PyG, and prints the tables of docs/performance.md.

    python scripts/benchmark_speed.py FOLDER --dgl-python DGL/bin/python --pyg-python PYG/bin/python

The peers need environments of their own with pyarrow, and PyG's must have pyg-lib. The sides alternate, each
in a new process. FOLDER keeps the graphs for the next time, and gets the results as speed.json.
speed/rows.py says what each row measures.
"""

import argparse
import json
import os
import platform
import re
import shutil
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
from measure import measure
from speed import results
from speed.graphs import Graphs
from speed.rows import TUNED, Rows
from speed.runner import Runner

ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "100000000000"}
_PACKAGES = {
    "lgcn_dist": ("torch", "numba", "ray"),
    "DGL": ("dgl", "torch"),
    "PyG": ("torch_geometric", "pyg_lib", "torch"),
}
_VERSIONS = (
    "import sys, importlib.metadata as m; print(*(f'{p} {m.version(p)}' for p in sys.argv[1:]), sep=', ')"
)
_COMMON = ("torch._dynamo", "speed.peers.training", "speed.peers.inference")  # optimisers import the first
_IMPORTS = {
    "lgcn_dist": ("speed.our_calls", "speed.selection"),
    "DGL": ("dgl", *_COMMON),
    "PyG": ("pyg_lib", "torch_geometric.nn", *_COMMON),
}


def parse():
    def program(name):
        return os.path.abspath(shutil.which(name) or parser.error(f"{name} is not a program"))

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("folder", type=Path)
    add("--dgl-python", type=program, required=True)
    add("--pyg-python", type=program, required=True)
    add("--data", type=Path, default=os.environ.get("LGCN_DATA", "../shared/data"), help="of the real graphs")
    add("--nodes", type=int, default=1_000_000)
    add("--edges", type=int, default=15_000_000)
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=1, help="scales the time spent on repeated steps")
    add("--score", type=float, default=0.9, help="the validation accuracy of to-score")
    add("--only", nargs="+", metavar="ROW", help="names of rows, or `kernels`")
    add("--plot", type=Path, help="an SVG or PNG file for the ratios")
    return parser.parse_args()


def machine(pythons):
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return {"Hardware": f"{cores} cores of {names[0]}, {memory:.0f} GiB"} | {
        name: measure(python, "-c", _VERSIONS, *_PACKAGES[name]).stdout.strip()
        for name, python in pythons.items()
    }


def measure_row(row, rounds):
    timings = {name: [] for name in row.sides}
    for _ in range(rounds):
        for name, side in row.sides.items():
            timings[name].append(side())
    return results.record_of(row, timings)


def print_kernels(rates):
    print("\n| Kernel | Rate | This machine | Share |\n|---|---|---|---|")
    for name, rate, unit, limit in map(dict.values, rates):
        print(f"| {name} | {rate:.1f} {unit} | {limit:.1f} {unit} | {rate / limit:.0%} |")


def main(args, cleanup):
    def runner(name, **variables):
        return cleanup.enter_context(closing(Runner(pythons[name], _IMPORTS[name], **variables)))

    (folder := args.folder.resolve()).mkdir(parents=True, exist_ok=True)
    pythons = {"lgcn_dist": sys.executable, "DGL": args.dgl_python, "PyG": args.pyg_python}
    own, graphs = runner("lgcn_dist"), Graphs(folder, args.data.resolve(), args.nodes, args.edges)
    peers = {
        name + ending: runner(name, DGLBACKEND="pytorch", **variables)
        for name in ("DGL", "PyG")
        for ending, variables in {"": {}, TUNED: ALLOCATOR}.items()
    }
    rows = Rows(graphs, own, peers, args.seconds, args.score).all()
    chosen = args.only or [*rows, "kernels"]
    if unknown := set(chosen) - {*rows, "kernels"}:
        sys.exit(f"No such row: {', '.join(sorted(unknown))}. There are: {', '.join(rows)}, kernels.")

    found = {"machine": machine(pythons), "nodes": args.nodes, "edges": args.edges, "rows": {}}
    cleanup.callback(lambda: (folder / "speed.json").write_text(json.dumps(found, indent=1)))
    print(*(f"{name}: {text}" for name, text in found["machine"].items()), sep="\n")
    print(f"\nGenerated graphs have {args.nodes:,} nodes and {args.edges:,} edges. Rounds: {args.rounds}.")
    print(
        f"Cells: median (least–most), peak memory without/with mapped files.\n\n{results.HEADER}", flush=True
    )
    for name in (name for name in chosen if name in rows):
        if not graphs.is_present(rows[name].graph):
            print(f"Left out {name}: {args.data} has no {rows[name].graph}", file=sys.stderr)
            continue
        found["rows"][name] = measure_row(rows[name], args.rounds)
        print(results.line_of(found["rows"][name]), flush=True)
    if "kernels" in chosen:
        found["kernels"], _ = own.call("kernels:rates", seconds=args.seconds / 4)
        print_kernels(found["kernels"])
    if args.plot:
        results.plot(found["rows"].values(), args.plot)


if __name__ == "__main__":
    with ExitStack() as stack:
        main(parse(), stack)
