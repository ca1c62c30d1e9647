"""Test hosts on one Linux machine, with a Ray cluster and an S3 server on them. Needs root and iproute2.

Each host has its own network, process and mount namespaces, and so its own addresses and disk. Two bridges
join the hosts, one for Ray and gloo and one for S3, so that the two kinds of traffic can be told apart. The
bridges live in the script's own namespaces, which have no link to the machine's network, and whose end is
the end of every process on the hosts.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
import psutil

NETWORKS = {"ray": "10.77.0", "s3": "10.77.1"}
RAY_ADDRESS = f"{NETWORKS['ray']}.1:6379"
_S3_HOST, _S3_PORT = f"{NETWORKS['s3']}.1", 8333
_UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
_START_SECONDS = 300

# The `ray` command, without the socket that it aims at a public server to learn its own address.
RAY_AT = """
import sys
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda *_: "{address}"
sys.argv += ["--node-ip-address", "{address}"] * (sys.argv[1] == "start")
main()
"""


def isolate() -> None:
    """Starts the running script again, as the first process of new namespaces."""
    if os.geteuid():
        sys.exit("Building the hosts needs root.")
    if os.getpid() != 1 or "LGCN_TEST_HOSTS" not in os.environ:
        os.execvpe("unshare", [*_UNSHARE, sys.executable, *sys.argv], os.environ | {"LGCN_TEST_HOSTS": "1"})


def check(holds: bool, fact: str) -> bool:
    print(f"{'ok    ' if holds else 'FAILED'} {fact}", flush=True)
    return holds


def note(fact: str) -> None:
    print(f"       {fact}", flush=True)


def _ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


def wait_for(what: str, is_ready: Callable[[], Any]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not is_ready():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what} did not start within {_START_SECONDS} s")
        time.sleep(0.1)


class Host:
    def __init__(self, number: int, folder: Path) -> None:
        self.name, self.address = f"host-{number}", f"{NETWORKS['ray']}.{number}"
        self.disk = folder / self.name  # which the host, and no other, sees as its TMPDIR
        self.disk.mkdir()
        self._keeper = subprocess.Popen([*_UNSHARE, "sleep", "infinity"], stderr=subprocess.DEVNULL)
        keeper = psutil.Process(self._keeper.pid)
        wait_for(self.name, lambda: [child for child in keeper.children() if child.name() == "sleep"])
        self._pid = keeper.children()[0].pid

        self.run("hostname", self.name)
        self.run("mount", "--bind", str(self.disk), str(folder / "disk"))
        self.run("ip", "link", "set", "lo", "up")
        for network, prefix in NETWORKS.items():
            _ip(f"link add {network}-{number} type veth peer name {network} netns {self._pid}")
            _ip(f"link set {network}-{number} master {network} up")
            self.run("ip", "address", "add", f"{prefix}.{number}/24", "dev", network)
            self.run("ip", "link", "set", network, "up")

    def _on_host(self, command: tuple[str, ...]) -> list[str]:
        return ["nsenter", f"--target={self._pid}", "--net", "--mount", "--uts", "--pid", *command]

    def run(self, *command: str) -> str:
        done = subprocess.run(self._on_host(command), capture_output=True, text=True, timeout=1800)
        if done.returncode:
            raise RuntimeError(f"{self.name}: {' '.join(command)}\n{done.stdout}{done.stderr}")
        return done.stdout

    def start(self, name: str, *command: str, **options: Any) -> subprocess.Popen[bytes]:
        with (self.disk / f"{name}.log").open("ab") as log:
            return subprocess.Popen(self._on_host(command), **{"stdout": log, "stderr": log} | options)

    def bytes_sent(self, network: str) -> int:
        (link,) = (line for line in self._net("dev").splitlines() if line.strip().startswith(f"{network}:"))
        return int(link.partition(":")[2].split()[8])

    def attempts_to_leave(self) -> int:
        """How often a process here aimed at an address outside the hosts' networks."""
        names, values = (line.split() for line in self._net("snmp").splitlines() if line.startswith("Ip:"))
        return int(values[names.index("OutNoRoutes")])

    def _net(self, table: str) -> str:
        return Path(f"/proc/{self._pid}/net/{table}").read_text()

    def processes(self) -> list[psutil.Process]:
        """All but the first, which keeps the host in being."""
        space, found = os.readlink(f"/proc/{self._pid}/ns/pid"), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.NoSuchProcess):
                if process.pid != self._pid and os.readlink(f"/proc/{process.pid}/ns/pid") == space:
                    found.append(process)
        return found

    def power_cycle(self) -> None:
        """Kills every process with the cables out, so that peers hear nothing of it at first."""
        ports = [f"{network}-{self.address.rpartition('.')[2]}" for network in NETWORKS]
        for port in ports:
            _ip(f"link set {port} nomaster")
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(1)
        for port, network in zip(ports, NETWORKS, strict=True):
            _ip(f"link set {port} master {network}")

    def kill(self) -> None:
        """Ends every process on the host at once, as a power cut does."""
        if self._keeper.poll() is None:
            psutil.Process(self._pid).kill()
            self._keeper.wait()


def _use_private_settings(folder: Path, count: int) -> None:
    """For this process and the hosts. The user's credentials, proxies and name servers are left behind."""
    for name in ("home", "disk"):
        (folder / name).mkdir()
    (folder / "home" / "ray_bootstrap_config.yaml").write_text("{}")  # else Ray asks metadata servers
    names = "127.0.0.1 localhost\n" + "".join(
        f"{prefix}{NETWORKS['ray']}.{number} host-{number}\n"
        for prefix in ("", "::ffff:")
        for number in range(1, count + 1)
    )
    for name, content in (("hosts", names), ("resolv.conf", "nameserver 127.0.0.1\n")):
        (folder / name).write_text(content)
        subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("PATH", "PYTHONPATH", "OPENBLAS_"))
    }
    os.environ.clear()
    os.environ.update(
        kept,
        HOME=str(folder / "home"),
        TMPDIR=str(folder / "disk"),
        RAY_TMPDIR=str(folder / "disk"),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # keeps Ray's processes from probing for their address
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled:",
        RAY_worker_niceness="0",  # or actors starve on a busy machine
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        AWS_ENDPOINT_URL=f"http://{_S3_HOST}:{_S3_PORT}",
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY=secrets.token_hex(16),
        AWS_EC2_METADATA_DISABLED="true",
    )


@contextmanager
def build_hosts(count: int) -> Iterator[list[Host]]:
    """Call `isolate` first."""
    assert os.getpid() == 1 and [name for _, name in socket.if_nameindex()] == ["lo"]
    _ip("link set lo up")
    for network in NETWORKS:
        _ip(f"link add {network} up type bridge")
    _ip(f"address add {NETWORKS['s3']}.254/24 dev s3")
    hosts: list[Host] = []
    with tempfile.TemporaryDirectory(prefix="hosts-", dir="/tmp") as folder:  # short, for Ray's sockets
        _use_private_settings(Path(folder), count)
        try:
            hosts.extend(Host(number, Path(folder)) for number in range(1, count + 1))
            yield hosts
        finally:
            for host in hosts:
                host.kill()


def check_stayed_inside(hosts: list[Host]) -> bool:
    attempts = sum(host.attempts_to_leave() for host in hosts)
    return check(not attempts, f"{attempts} attempts to reach an address outside the hosts")


def _listens(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def start_s3(hosts: list[Host], weed: str, bucket: str) -> None:
    """SeaweedFS on the first host."""
    disk = os.environ["TMPDIR"]
    key = {"accessKey": os.environ["AWS_ACCESS_KEY_ID"], "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"]}
    user = {"name": "test", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
    (hosts[0].disk / "s3").mkdir()
    (hosts[0].disk / "s3.json").write_text(json.dumps({"identities": [user]}))
    hosts[0].start(
        "s3",
        *(weed, f"-logdir={disk}", "server", f"-dir={disk}/s3", f"-ip={_S3_HOST}", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=64", f"-filer.localSocket={disk}/filer.sock"),
        *("-s3", f"-s3.port={_S3_PORT}", f"-s3.config={disk}/s3.json", f"-s3.localSocket={disk}/s3.sock"),
    )
    wait_for("SeaweedFS", lambda: _listens(_S3_HOST, _S3_PORT))
    fsspec.filesystem("s3").mkdir(bucket)


def start_moto(hosts: list[Host], bucket: str) -> None:
    """A mock of S3 on the first host, which needs no other program."""
    hosts[0].start("s3", sys.executable, "-m", "moto.server", "-H", _S3_HOST, "-p", str(_S3_PORT))
    wait_for("moto", lambda: _listens(_S3_HOST, _S3_PORT))
    fsspec.filesystem("s3").mkdir(bucket)


def _start_node(host: Host, cpus: int, *options: str) -> None:
    host.run(
        *(sys.executable, "-c", RAY_AT.format(address=host.address), "start"),
        *(f"--num-cpus={cpus}", f"--object-store-memory={256 << 20}", *options),
    )


def join_ray(host: Host, cpus: int = 1) -> None:
    _start_node(host, cpus, f"--address={RAY_ADDRESS}")


def start_ray(hosts: list[Host], cpus: int = 1) -> None:
    """A node on each host, of which the first is the head."""
    _start_node(
        hosts[0], cpus, "--head", f"--port={RAY_ADDRESS.partition(':')[2]}", "--include-dashboard=false"
    )
    for host in hosts[1:]:
        join_ray(host, cpus)
