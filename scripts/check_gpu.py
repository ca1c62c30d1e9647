"""Checks the CUDA path on a machine with a GPU, and prints its benchmarks. It needs neither Ray nor pytest.

    python scripts/check_gpu.py [--data DATA]
    python scripts/check_gpu.py --device cpu    # a rehearsal at tiny sizes, whose times mean nothing

DATA holds cora/nodes.parquet and cora/edges.parquet, as `lgcn-dist dataset cora DATA/cora` writes them.
The checks run side by side, and the benchmarks afterwards on a quiet card. A failure stops nothing else.
"""

import argparse
import logging
import multiprocessing
import os
import secrets
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import benchmark_gpu  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
from lone_worker import generated, started_worker  # noqa: E402

import lgcn_dist  # noqa: E402
from lgcn_dist.ops.gpu import memory  # noqa: E402
from lgcn_dist.runtime.machine import usable_cpus  # noqa: E402
from lgcn_dist.runtime.team import BACKENDS  # noqa: E402
from tests.ops.gpu_cases import CASES, LARGE_CASES, start_interpreter  # noqa: E402

STEPS = 5
SAMPLED = {"model.dropout": 0, "sampler": {"batch_size": 64, "fanout": 5, "max_nodes": 1024}}
WHOLE = {"model.dropout": 0, "sampler": {"fanout": None, "max_nodes": None}}
ACCURACY_SPREAD = 0.025  # a GPU draws other dropout masks, as another seed would
KERNEL_PROCESSES = 4


def set_up(device):
    logging.getLogger("lgcn_dist").setLevel(logging.WARNING)
    warnings.filterwarnings(
        "ignore", "Sparse (CSR|invariant)|`torch.jit.script`"
    )  # the peer's, amid the tables
    if device == "cpu":
        memory.free_bytes = lambda device: 1 << 30  # so that the rehearsal takes the GPU's way


def processes(count, device):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), set_up, (device,))


def check_kernels(device, cases):
    torch.set_num_threads(2)
    for case in cases:
        try:
            case.check(device)
        except Exception as error:
            raise AssertionError(f"{case} differs from the oracle") from error
    return f"{len(cases)} cases equal the oracle"


def short_run(graph, *settings, **seat):
    """The losses, the validation loss and the weights after a few steps."""
    with started_worker(graph, *settings, **seat) as worker:
        losses = worker.train(STEPS).losses
        weights = torch.cat([weight.detach().flatten() for weight in worker._network.parameters()])
        return np.array(losses), worker.evaluate("val"), weights.cpu().numpy()


def check_one_rank(device, graph):
    """In a process group of one, against a lone worker on the CPU."""
    losses, tally, _ = short_run(graph, SAMPLED, device="cpu")
    little_memory = mock.patch.object(memory, "free_bytes", lambda device: 200_000)
    for limit, precision, tolerance in (
        (nullcontext(), "fp32", 2e-3),
        (little_memory, "fp32", 2e-3),
        (nullcontext(), "bf16", 5e-2),
    ):
        with limit:
            settings = SAMPLED, {"train.precision": precision}
            found, found_tally, _ = short_run(graph, *settings, device=device, backend=BACKENDS[device])
        np.testing.assert_allclose(found, losses, rtol=tolerance)
        np.testing.assert_allclose(found_tally.scores()["loss"], tally.scores()["loss"], rtol=tolerance)
    return "the CPU's losses, with the graph on the device, with a cache of hot rows, and in bf16"


def check_two_ranks(device, graph):
    """NCCL refuses two ranks on one card, so these use gloo."""
    losses, tally, _ = short_run(graph, WHOLE, {"sampler.batch_size": 64}, device="cpu")
    seat = {"device": device, "workers": 2, "backend": "gloo", "job": secrets.token_hex(8)}
    run = partial(short_run, graph, WHOLE, {"sampler.batch_size": 32}, **seat)
    with multiprocessing.get_context("spawn").Pool(2, set_up, (device,)) as ranks:  # ends a rank that hangs
        calls = [ranks.apply_async(run, kwds={"rank": rank}) for rank in range(2)]
        first, second = (call.get(timeout=240) for call in calls)
    np.testing.assert_allclose(first[0] + second[0], losses, rtol=2e-3)
    np.testing.assert_allclose((first[1] + second[1]).scores()["loss"], tally.scores()["loss"], rtol=2e-3)
    np.testing.assert_array_equal(first[2], second[2])
    return "equal weights on both, and the losses of one worker on the CPU"


def check_accuracy(device, tables, folder):
    data = {f"data.{name}": tables / f"{name}.parquet" for name in ("nodes", "edges")}
    place = {"data.store": folder / "store", "cluster.workers": 1, "cluster.threads": 2}
    steps = {"train.steps": STEPS} if device == "cpu" else {}
    train = partial(lgcn_dist.train, ROOT / "examples" / "cora.yaml", data, place, steps)
    expected = train("cluster.device=cpu", output=folder / "cpu")["test"]["accuracy"]
    found = train(f"cluster.device={device}", output=folder / "device")["test"]["accuracy"]
    moved = lgcn_dist.evaluate(folder / "device", "cluster.device=cpu")["test"]["accuracy"]
    outcome = f"{found:.3f}, the same model on the CPU {moved:.3f}, and trained on the CPU {expected:.3f}"
    assert found >= expected - ACCURACY_SPREAD and abs(moved - found) <= 0.002, outcome
    return outcome


def passes(name, work):
    try:
        outcome = work()
    except Exception:
        print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
        return False
    print(f"ok      {name}: {outcome}" if outcome else "", flush=True)
    return True


def run_all(device, data, folder):
    is_rehearsal = device == "cpu"
    sizes = benchmark_gpu.TINY if is_rehearsal else benchmark_gpu.FULL
    cases = CASES[:1] + CASES[-2:-1] if is_rehearsal else CASES + LARGE_CASES
    shares = 1 if is_rehearsal else KERNEL_PROCESSES
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(shares, context, start_interpreter if is_rehearsal else None) as kernels,
        processes(min(3, max(1, usable_cpus() // 4)), device) as pool,
    ):
        large = pool.submit(generated, folder / "large", **sizes.graph)
        checks = {
            f"Kernels, {share + 1} of {shares}": kernels.submit(check_kernels, device, cases[share::shares])
            for share in range(shares)
        }
        checks["Accuracy on Cora"] = pool.submit(check_accuracy, device, data / "cora", folder / "cora")
        small = generated(folder / "small", nodes=3000, edges=30_000)
        checks[f"One rank over {BACKENDS[device]}"] = pool.submit(check_one_rank, device, small)
        outcomes = [passes("Two ranks on one device", partial(check_two_ranks, device, small))]
        outcomes += [passes(name, check.result) for name, check in checks.items()]

    print()
    for benchmark in (benchmark_gpu.selection, benchmark_gpu.bandwidth):
        outcomes.append(passes(benchmark.__name__, partial(benchmark, device, sizes)))
    for benchmark in (benchmark_gpu.steps, benchmark_gpu.data_wait):
        outcomes.append(passes(benchmark.__name__, lambda run=benchmark: run(device, sizes, large.result())))
    return all(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--data", type=Path, default=os.environ.get("LGCN_DATA", ROOT.parent / "shared/data"))
    args, began = parser.parse_args(), time.monotonic()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. --device cpu rehearses without one.")
    if not (args.data / "cora" / "nodes.parquet").exists():
        parser.error(f"{args.data} lacks Cora. Write it with: lgcn-dist dataset cora {args.data}/cora")
    set_up(args.device)
    card = torch.cuda.get_device_name() if args.device == "cuda" else "A rehearsal on the CPU"
    print(f"{card}, torch {torch.__version__}, {usable_cpus()} cores\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        succeeded = run_all(args.device, args.data.resolve(), Path(folder))
    print(f"{'All passed' if succeeded else 'FAILED'} in {time.monotonic() - began:.0f} s")
    sys.exit(not succeeded)


if __name__ == "__main__":
    main()
