"""The manual's commands that are too slow for the test suite, or need root or other programs.

.ci/manual installs those programs and runs this file. tests/manual.py lists the commands.
"""

import json
import os
import re
import shlex
import signal
import site
import subprocess
import sys
import time
import urllib.request
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests import manual
from tests.graphs import make_tables, write_tables

DATA = Path(os.environ.get("LGCN_DATA", manual.ROOT.parent / "shared" / "data")).resolve()
PEERS = Path(os.environ["LGCN_PEERS"]).resolve()
PLACEHOLDERS = {
    r"\bDATA\b": DATA,
    r"\bFOLDER\b": "folder",
    r"\bDGL/": f"{PEERS}/dgl/",
    r"\bPYG/": f"{PEERS}/pyg/",
    r"/path/to/weed": f"{PEERS}/s3/bin/weed",
    r"'\[NAME' '\.\.\.\]'": "wiki_chameleon mutag cora_links",  # one for each task
}
# One for each way of measuring.
SPEED_ROWS = "lgcn gat link graph sampling selection-small inference to-score two-workers help kernels"
SECONDS = 1200  # of one command, which is many times what the slowest needs
_CHECKOUT = ("cluster", "docs", "examples", "lgcn_dist", "scripts", "tests", ".venv")
_FILES = ("README.md", "pyproject.toml", "constraints.txt", ".python-version", ".pre-commit-config.yaml")

pytestmark = pytest.mark.timeout(0)


def lines(*patterns):
    return [line for line in manual.all_lines() if manual.matches(line, *patterns)]


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    """A folder of links, so that what the commands write stays out of the real one."""
    for name in (*_CHECKOUT, *_FILES):
        (tmp_path / name).symlink_to(manual.ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("LGCN_DATA", str(DATA))
    monkeypatch.setenv("RAY_worker_niceness", "0")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    run("git init --quiet")


@contextmanager
def started(line, **options):
    """In a process group of its own, which ends with the context."""
    with subprocess.Popen(["bash", "-c", line], start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run(line, tries=1):
    log = Path("output.log")
    with log.open("w") as file, started(line, stdout=file, stderr=file) as process:
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS)
        code = process.returncode
    output = log.read_text(errors="replace")
    if code != 0 and tries > 1:
        warnings.warn(f"Trying again, after exit code {code} from {line}\n{output}", stacklevel=1)
        return run(line, tries - 1)
    assert code == 0, f"{line}\n{output}"
    print(output)
    return output


def run_on_test_hosts(line):
    """Ray's nodes pick their ports at random, and a start can fail for that alone."""
    return run(line, tries=2)


@pytest.mark.parametrize("line", lines(*manual.SMALL), ids=lambda line: line[:80])
def test_a_command_runs_at_a_small_size(line):
    ((options, expected),) = (entry for key, entry in manual.SMALL.items() if manual.matches(line, key))
    placeholders = dict(PLACEHOLDERS)
    if "benchmark_speed" in line and "--only" not in line:
        options += f" --only {SPEED_ROWS}"
    if "benchmark_accuracy" in line:  # its seeds and steps are fixed, so it gets a smaller graph
        write_tables(Path("small/cora"), *make_tables())
        placeholders[r"\bDATA\b"] = "small"
    if "check_gpu" in line:
        Path("data").symlink_to(DATA)
    filled = f"{line} {options}"
    for pattern, value in placeholders.items():
        filled = re.sub(pattern, str(value), filled)
    assert re.search(expected, (run_on_test_hosts if re.search("faults|hosts", line) else run)(filled))


@pytest.mark.parametrize("line", lines(manual.PIP))
def test_pip_installs_the_checkout(line, monkeypatch):
    """Into an environment that borrows the dependencies, and with no index to fetch others from."""
    run("python -m venv --without-pip env")
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    assert "Successfully installed lgcn" in run(f"env/bin/python -m {line} --no-index --no-build-isolation")
    assert re.search(r"\d\.\d", run("env/bin/lgcn-dist --version"))


@pytest.mark.parametrize("line", lines(manual.TENSORBOARD))
def test_tensorboard_shows_a_run(line):
    tables = [f"{key}={file}" for key, file in write_tables(Path("tables"), *make_tables()).items()]
    run(f"lgcn-dist train {shlex.join(tables)} train.steps=10 track=tensorboard output=runs/first")
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    address, runs, deadline = "http://127.0.0.1:6006", [], time.monotonic() + SECONDS
    with started(f"{line} --host 127.0.0.1 --port 6006") as server:
        while not runs:
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.5)
            with suppress(OSError):
                runs = json.load(browser.open(f"{address}/data/runs", timeout=60))
        assert runs[0].startswith("first") and b"TensorBoard" in browser.open(address, timeout=60).read()


def test_commands_for_a_cluster_run_on_test_hosts():
    script = shlex.join(["python", f"{manual.ROOT}/.ci/on_cluster.py", *lines(manual.ON_A_CLUSTER)])
    output = run_on_test_hosts(f"PYTHONPATH=scripts:$PYTHONPATH {script}")
    assert "test: accuracy" in output and "s3://bucket/predictions" in output


def test_the_launcher_check_runs_every_ray_command():
    (line,) = lines(manual.LAUNCHER)
    ran = re.findall(r"^\$ (.*)", run_on_test_hosts(f"{line} --quick"), re.MULTILINE)
    assert [line for line in lines(manual.RAY) if not any(one.startswith(line) for one in ran)] == []
