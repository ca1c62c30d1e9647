"""The command, run as users run it."""

import ipaddress
import json
import os
import pty
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import torch

import lgcn_dist
from tests.graphs import last_checkpoint, read_predictions

COMMAND = [sys.executable, "-m", "lgcn_dist"]


def run(*args):
    return subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True)


def as_overrides(settings):
    return [f"{key}={'null' if value is None else value}" for key, value in settings.items()]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def descendants(monkeypatch):
    """Finds the live processes that this test started, however they were orphaned."""
    mark = secrets.token_hex(8)
    monkeypatch.setenv("LGCN_TEST_MARK", mark)
    monkeypatch.setenv("SPT_NOENV", "1")  # Ray would overwrite its processes' environment with their titles

    def find():
        found = psutil.process_iter(["environ", "status"])
        marked = (
            process for process in found if (process.info["environ"] or {}).get("LGCN_TEST_MARK") == mark
        )
        return [process for process in marked if process.info["status"] != psutil.STATUS_ZOMBIE]

    yield find
    for process in find():
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_the_demo_runs_on_loopback_alone_and_leaves_no_process(tmp_path, descendants):
    trace = tmp_path / "trace"
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    tracer = (
        ["strace", "-f", "-qq", "--seccomp-bpf", "-s0", "-e", calls, "-o", trace]
        if shutil.which("strace")
        else []
    )
    done = subprocess.run([*tracer, *COMMAND, "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not descendants()
    assert "workers 2 (cpu), samplers 2, shards 2" in done.stderr
    *_, test_line, last_line = done.stdout.splitlines()
    assert float(re.match(r"test: accuracy ([\d.]+)", test_line)[1]) > 0.9
    assert len(read_predictions(last_line.removeprefix("predictions: "))) == 10_000

    if not tracer:
        pytest.skip("strace is needed to see the addresses")
    found = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert found
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in set(found)), (
        set(found)
    )


def test_ctrl_c_and_sigkill_leave_no_process_and_the_run_resumes_bit_for_bit(
    tmp_path, small_data, descendants
):
    settings = {**small_data, "cluster.workers": 2, "sampler.fanout": 4, "train.patience": None}
    output, metrics = tmp_path / "broken", tmp_path / "broken" / "metrics.jsonl"

    def start_and_pass_step(step):
        arguments = ["train", *as_overrides(settings), f"output={output}", "train.steps=1000000"]
        process = subprocess.Popen(
            [*COMMAND, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") > step / 10)
        assert len(descendants()) > 5
        return process

    process = start_and_pass_step(10)
    assert run("train", *as_overrides(settings), f"output={output}", "train.steps=1000000").returncode == 75
    os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole group
    errors = process.communicate()[1]
    stopped_at = last_checkpoint(output).state.position.step
    assert process.returncode == 130
    assert errors.endswith(f"Stopped at step {stopped_at}. Run the same command to go on from there.\n")
    assert not descendants()

    process = start_and_pass_step(stopped_at + 120)
    process.kill()
    process.communicate()
    wait_until(lambda: not descendants(), 30)

    settings["train.steps"] = last_checkpoint(output).state.position.step + 15
    assert lgcn_dist.train(settings, output=output) == lgcn_dist.train(settings, output=tmp_path / "unbroken")
    assert last_checkpoint(output).weights == last_checkpoint(tmp_path / "unbroken").weights


def test_json_alone_goes_to_stdout_and_one_worker_needs_no_ray(tmp_path, small_data, monkeypatch):
    (tmp_path / "ray.py").write_text("raise ImportError('Ray is not installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    settings, output = as_overrides(small_data), tmp_path / "run"
    graph = json.loads(run("prepare", *settings, f"output={output}", "data.partitions=2", "--json").stdout)
    assert (graph["nodes"], graph["partitions"]) == (300, 2)
    trained = run("train", *settings, f"output={output}", "train.steps=10", "--json")
    assert "Preparing" not in trained.stderr
    assert "\x1b" not in trained.stderr
    assert json.loads(run("evaluate", output, "--json").stdout)["test"] == json.loads(trained.stdout)["test"]
    assert json.loads(run("predict", output, "--output", tmp_path / "out", "--json").stdout)["rows"] == 300


def test_a_terminal_gets_a_progress_bar(tmp_path, small_data, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    arguments = ["train", *as_overrides(small_data), f"output={tmp_path}", "train.steps=30"]
    shown = b""
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert re.search("Training.*━.*30/30.*loss", shown.decode())


no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.step=5", "Did you mean 'train.steps'"),
        ("data.edges=nowhere/*.parquet", "no files at"),
        ("sampler.max_nodes=5", "under batch_size"),
        ("cluster.workers=100000", "cluster.workers=100000 needs"),
        pytest.param("cluster.device=cuda", "no GPU", marks=no_gpu),
    ],
)
def test_bad_settings_exit_2_with_one_line_and_write_only_the_status(tmp_path, small_data, override, message):
    done = run("train", *as_overrides(small_data), f"output={tmp_path}/run", override)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert {path.name for path in tmp_path.glob("run/*")} <= {"claims", "status.json"}
