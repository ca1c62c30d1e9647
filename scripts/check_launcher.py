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
from pathlib import Path

from hosts import RAY_AT, Host, build_hosts, check, check_stayed_inside, isolate, note, wait_for

import lgcn_dist

CHECKOUT = Path(__file__).resolve().parents[1]
STEPS = 50
FILE, JOB = "cluster/on-premises.yaml", "/shared/job.yaml"  # as docs/launching.md has them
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
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    (venv / "bin/ray").write_text(f"#!{home}/lgcn/venv/bin/python{RAY_AT.format(address=address)}")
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
    wait_for("sshd", lambda: "Server listening" in (host.disk / "sshd.log").read_text())


class Launcher:
    """The user's side, with the on-premises file."""

    def __init__(self, user: Host, machines: dict[str, Host], folder: Path) -> None:
        for address, host in machines.items():
            start_machine(host, address, folder)
        head, *workers = machines
        self._user, self._file, self.runs = user, str(folder / f"{head}.yaml"), folder / head
        values = {
            "HEAD_IP": head,
            "WORKER_IPS": ", ".join(workers),
            "SSH_USER": getpass.getuser(),
            "SSH_KEY_FILE": str(folder / "key"),
        }
        shipped = (CHECKOUT / FILE).read_text()
        Path(self._file).write_text(re.sub(r"<([A-Z_]+)>", lambda name: values[name[1]], shipped))

    def _command(self, arguments: tuple[str, ...]) -> list[str]:
        print(f"$ ray {shlex.join(arguments)}", flush=True)
        filled = {FILE: self._file, JOB: str(self.runs / "job.yaml")}
        # The user's record of the cluster must not be the one that the head keeps.
        own = f"RAY_TMPDIR={os.environ['TMPDIR']}/user"
        return ["env", "-C", str(CHECKOUT), own, _RAY, *(filled.get(word, word) for word in arguments)]

    def ray(self, *arguments: str) -> str:
        return self._user.run(*self._command(arguments))

    def up(self, machines: int) -> None:
        """`ray up` returns when the head runs. The head then sets up the workers."""
        self.ray("up", FILE, "--yes")
        self.ray("exec", FILE, shlex.join(["timeout", "600", "python", "-c", _WAIT, str(machines)]))

    def write_job(self) -> None:
        """The tables and the settings, in the folder that all hosts share."""
        data = lgcn_dist.dataset("synthetic", self.runs, nodes=2000, edges=20_000)
        (self.runs / "job.yaml").write_text(json.dumps({"data": data, "train": {"steps": STEPS}}))

    def submit(self, name: str) -> Path:
        output = shlex.quote(f"output={self.runs / name}")
        self.ray("submit", FILE, "cluster/submit.py", "--", "train", JOB, output)
        return self.runs / name

    def submit_job(self, name: str) -> Path:
        if not listeners(self._user, 8265):  # as on any machine but the head
            self._user.start("tunnel", *self._command(("dashboard", FILE)), stdin=subprocess.PIPE)
            wait_for("The tunnel", lambda: listeners(self._user, 8265))
        job = ("job", "submit", "--address", "http://127.0.0.1:8265", "--working-dir", "cluster")
        self.ray(*job, "--", "python", "submit.py", "train", JOB, f"output={self.runs / name}")
        return self.runs / name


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


def on_one_machine(user: Host, head: Host, address: str, folder: Path) -> list[bool]:
    print(f"One machine, with sshd on {address}")
    launcher = Launcher(user, {address: head}, folder)
    launcher.write_job()
    launcher.up(1)
    launcher.ray("exec", FILE, "ray status")
    outcomes = [trained(launcher.submit("by ray submit"), 1), trained(launcher.submit_job("as a job"), 1)]
    launcher.ray("exec", FILE, "python ~/lgcn/node.py stop")
    return [*outcomes, check(not listeners(head, 6379) + listeners(head, 8265), "node.py stopped the head")]


def on_two_machines(head: Host, worker: Host, folder: Path) -> list[bool]:
    print("A head and a worker")
    launcher, outcomes = Launcher(head, {host.address: host for host in (head, worker)}, folder), []
    launcher.write_job()
    for name in ("after ray up", "after a second ray up"):
        launcher.up(2)
        outcomes.append(trained(launcher.submit(name), 2))
    dashboard = listeners(head, 8265)
    return [*outcomes, check(dashboard == ["127.0.0.1:8265"], f"the dashboard listens on {dashboard}")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only one machine, launched from another")
    is_quick = parser.parse_args().quick
    if missing := [tool for tool in (_SSHD or "sshd", "ssh", "rsync", "ip", _RAY) if not shutil.which(tool)]:
        sys.exit(f"Not installed: {', '.join(missing)}.")
    isolate()
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="launcher-", dir="/tmp") as name:
        folder = Path(name)
        prepare_logins(folder)
        with build_hosts(2 if is_quick else 5) as hosts:
            outcomes = on_one_machine(hosts[0], hosts[1], hosts[1].address, folder)
            if not is_quick:
                outcomes += on_one_machine(hosts[2], hosts[2], "127.0.0.1", folder)
                outcomes += on_two_machines(hosts[3], hosts[4], folder)
            outcomes.append(check_stayed_inside(hosts))
    note(f"{time.monotonic() - began:.0f} s in all")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
