"""Trains through `ray up`, `ray submit` and `ray job submit`, with the shipped files and a real sshd.

Needs root, iproute2, OpenSSH's server and client, rsync and the `dev` extra. Exits with 1 if a check fails.
"""

import argparse
import getpass
import json
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from check_three_hosts import check
from hosts import _RAY_START, Host, _wait_for, build_hosts, isolate

CHECKOUT = Path(__file__).resolve().parents[1]
STEPS = 50
_SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
_RAY = str(Path(sys.executable).with_name("ray"))
_WAIT = """
import ray, sys, time
ray.init("auto")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
"""


def prepare_logins(folder: Path) -> None:
    """For the hosts to come. Their user gets a new home on each host's own disk."""
    users = Path("/etc/passwd").read_text().splitlines(keepends=True)
    user = f"{getpass.getuser()}:*:0:0::{folder}/home:/bin/bash\n"
    # The first line for a name counts.
    (folder / "passwd").write_text("".join([user, *users]))
    for mount in (
        ("--bind", folder / "passwd", "/etc/passwd"),
        ("-t", "tmpfs", "run", "/run"),
        ("-o", "bind,ro", sys.prefix, sys.prefix),  # the hosts' pip must not change this environment
    ):
        subprocess.run(["mount", *mount], check=True)
    os.mkdir("/run/sshd")
    (folder / "home").mkdir()
    for key in ("host_key", "key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)


def start_machine(host: Host, address: str, folder: Path) -> None:
    """Gives the host a home folder, the dependencies that it cannot download, and an sshd."""
    home = folder / "home"
    (host.disk / "home").mkdir()
    host.run("mount", "--bind", str(host.disk / "home"), str(home))
    host.run(sys.executable, "-m", "venv", f"{home}/lgcn/venv")
    venv = host.disk / "home/lgcn/venv"
    (packages,) = venv.glob("lib/*/site-packages")
    for old in (*packages.glob("setuptools*"), *packages.glob("_distutils_hack")):
        shutil.rmtree(old)  # too old to build the project
    (packages / "distutils-precedence.pth").unlink(missing_ok=True)
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    ray = f"#!{home}/lgcn/venv/bin/python\nimport sys\nsys.argv += ['--node-ip-address', '{address}']"
    (venv / "bin/ray").write_text(ray + _RAY_START)
    (venv / "bin/ray").chmod(0o755)

    # The token is left for `ray up` to deliver. To pip, NO_BUILD_ISOLATION=0 means no isolation.
    private = {name: value for name, value in os.environ.items() if name.startswith(("RAY_", "TMPDIR"))}
    settings = {name: value for name, value in private.items() if not name.startswith("RAY_AUTH")}
    settings |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_CONFIG_FILE": os.devnull}
    options = (
        f"ListenAddress={address}",
        f"HostKey={folder}/host_key",
        f"AuthorizedKeysFile={folder}/key.pub",
        "PasswordAuthentication=no",
        "StrictModes=no",
        f"SetEnv={' '.join(f'{name}={value}' for name, value in settings.items())}",
    )
    assert _SSHD
    host.start("sshd", _SSHD, "-D", "-e", "-f", os.devnull, *(f"-o{option}" for option in options))
    _wait_for("sshd", lambda: "Server listening" in (host.disk / "sshd.log").read_text())


class Launcher:
    """The user's side, with the on-premises file. It runs on the head's host."""

    def __init__(self, machines: dict[str, Host], folder: Path) -> None:
        for address, host in machines.items():
            start_machine(host, address, folder)
        head, *workers = machines
        self._host, self._file = machines[head], str(folder / f"{head}.yaml")
        values = {
            "HEAD_IP": head,
            "WORKER_IPS": ", ".join(workers),
            "SSH_USER": getpass.getuser(),
            "SSH_KEY_FILE": str(folder / "key"),
            "PYTHON": sys.executable,
            "RAY_VERSION": version("ray"),
        }
        shipped = (CHECKOUT / "cluster/on-premises.yaml").read_text()
        Path(self._file).write_text(re.sub(r"<([A-Z_]+)>", lambda name: values[name[1]], shipped))

    def ray(self, *arguments: str) -> str:
        began = time.monotonic()
        # Its record of the cluster must not be the one that the head keeps.
        own = f"RAY_TMPDIR={os.environ['TMPDIR']}/user"
        output = self._host.run("env", "-C", str(CHECKOUT), own, _RAY, *arguments)
        print(f"       ray {arguments[0]}: {time.monotonic() - began:.0f} s")
        return output

    def up(self) -> None:
        self.ray("up", "--yes", self._file)

    def submit(self, *arguments: str) -> str:
        return self.ray("submit", self._file, "cluster/submit.py", "--", *map(shlex.quote, arguments))

    def submit_job(self, *arguments: str) -> str:
        job = ("job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=cluster")
        return self.ray(*job, "--", "python", "submit.py", *arguments)

    def wait_for_machines(self, count: int) -> None:
        """`ray up` returns when the head runs. The head then sets up the workers."""
        self.ray("exec", self._file, shlex.join(["timeout", "180", "python", "-c", _WAIT, str(count)]))

    def stop_head(self) -> None:
        self.ray("exec", self._file, "python ~/lgcn/node.py stop")


def trained(run: Path, workers: int) -> bool:
    result, record = (json.loads((run / name).read_text()) for name in ("result.json", "run.json"))
    cluster, accuracy = record["config"]["cluster"], result["test"]["accuracy"]
    return check(
        (result["steps"], cluster["address"], cluster["workers"]) == (STEPS, "auto", workers)
        and accuracy > 2 / len(result["classes"]),
        f"'{run.name}' trained {result['steps']} steps on the cluster, with {cluster['workers']} worker(s): "
        f"test accuracy {accuracy:.3f}",
    )


def listeners(host: Host, port: int) -> list[str]:
    return [line.split()[3] for line in host.run("ss", "-Hltn", f"sport = :{port}").splitlines()]


def write_job(launcher: Launcher, folder: Path) -> str:
    """The tables and the settings, in the folder that all hosts share."""
    launcher.submit("dataset", "synthetic", str(folder), "--nodes=2000", "--edges=20000")
    data = {table: str(folder / f"{table}.parquet") for table in ("nodes", "edges")}
    (folder / "job.yaml").write_text(json.dumps({"data": data, "train": {"steps": STEPS}}))
    return str(folder / "job.yaml")


def on_loopback(host: Host, folder: Path) -> list[bool]:
    print("One machine, with sshd on 127.0.0.1")
    launcher, runs = Launcher({"127.0.0.1": host}, folder), folder / "loopback"
    launcher.up()
    job = write_job(launcher, runs)
    launcher.submit("train", job, f"output={runs}/by ray submit")
    outcomes = [trained(runs / "by ray submit", 1)]
    launcher.submit_job("train", job, f"output={runs}/by ray job submit")
    outcomes.append(trained(runs / "by ray job submit", 1))
    launcher.stop_head()
    return [*outcomes, check(not listeners(host, 6379) + listeners(host, 8265), "node.py stopped the head")]


def on_two_machines(head: Host, worker: Host, folder: Path) -> list[bool]:
    print("A head and a worker")
    launcher, runs = Launcher({host.address: host for host in (head, worker)}, folder), folder / "two"
    outcomes = []
    for name in ("after ray up", "after a second ray up"):
        launcher.up()
        launcher.wait_for_machines(2)
        launcher.submit("train", write_job(launcher, runs), f"output={runs}/{name}")
        outcomes.append(trained(runs / name, 2))
    dashboard = listeners(head, 8265)
    return [*outcomes, check(dashboard == ["127.0.0.1:8265"], f"the dashboard listens on {dashboard}")]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if missing := [tool for tool in (_SSHD or "sshd", "ssh", "rsync", "ip", _RAY) if not shutil.which(tool)]:
        sys.exit(f"Not installed: {', '.join(missing)}.")
    isolate()
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="launcher-", dir="/tmp") as name:
        folder = Path(name)
        prepare_logins(folder)
        with build_hosts(3) as hosts:
            outcomes = on_loopback(hosts[0], folder) + on_two_machines(hosts[1], hosts[2], folder)
            attempts = sum(host.attempts_to_leave() for host in hosts)
            outcomes.append(check(not attempts, f"{attempts} attempts to reach an address outside the hosts"))
    print(f"       {time.monotonic() - began:.0f} s in all")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
