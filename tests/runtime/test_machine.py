"""What a job finds on machines unlike this one: control groups, odd cards, NFS and IPv6."""

import errno
import fcntl
import os
import runpy
import socket
from concurrent.futures import Future
from types import SimpleNamespace

import fsspec
import pytest
import torch
from ray.exceptions import RayTaskError

import lgcn_dist
from lgcn_dist.config import ClusterConfig
from lgcn_dist.errors import InputError, LgcnError, Lost
from lgcn_dist.ops.gpu.memory import explaining_shortage
from lgcn_dist.runtime import gpus, machine
from lgcn_dist.runtime.placement import open_cluster
from lgcn_dist.runtime.ray_actor import Actor
from lgcn_dist.storage import Location
from lgcn_dist.storage.scratch import Scratch
from lgcn_dist.training.group import process_group
from lgcn_dist.training.rendezvous import free_port, listen_at
from lgcn_dist.training.reports import Seat

V2 = {"a/memory.max": 1000, "a/b/memory.max": "max", "a/cpu.max": "max 100", "a/b/cpu.max": "250 100"}
V1 = {"memory/a/b/memory.limit_in_bytes": 1000, "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}
V1 |= {"cpu/a/cpu.cfs_quota_us": 300, "cpu/a/cpu.cfs_period_us": 100}


@pytest.mark.parametrize(
    ("own_groups", "files"),
    [
        pytest.param("0::/a/b", V2, id="v2"),
        pytest.param("4:memory:/a/b\n2:cpu,cpuacct:/a/b\n1:name=systemd:/\n0::/", V1, id="v1"),
        pytest.param("0::/docker/id", {"memory.max": 1000, "cpu.max": "300 100"}, id="a container's root"),
    ],
)
def test_the_tightest_limit_above_the_process_holds(tmp_path, monkeypatch, own_groups, files):
    for name, content in (files | {"own": own_groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert (machine.free_memory(), machine.usable_cpus()) == (1000, 3)


@pytest.fixture
def cards(monkeypatch):
    def install(*capabilities, driver_works=True, code=("sm_75", "sm_80", "sm_100", "compute_120")):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: code)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)

    return install


@pytest.mark.parametrize(("capability", "driver_works"), [((7, 0), True), ((9, 0), True), ((8, 0), False)])
def test_a_card_that_torch_cannot_use_leaves_the_job_on_cpus(cards, capability, driver_works):
    cards(capability, driver_works=driver_works)
    with open_cluster(ClusterConfig()) as (_, config):
        assert config.device == "cpu"


def test_an_old_card_beside_a_new_one_is_passed_over(cards):
    cards((6, 1), (8, 9))
    with open_cluster(ClusterConfig()) as (cluster, config):
        cluster.reserve(config.workers, config.device)
        assert (config.device, cluster.assign_gpus([cluster.spawn_worker(0)])) == ("cuda", [1])


def test_an_embedded_ray_is_shown_only_the_cards_that_torch_can_use(cards, monkeypatch):
    cards((7, 5), (6, 1), (13, 0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,4,GPU-abc")
    assert gpus.showing_usable() == {"CUDA_VISIBLE_DEVICES": "6,GPU-abc"}


def test_rocm_workers_are_shown_their_cards_by_its_own_variable(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert gpus.showing(["0", "1"]) == {"HIP_VISIBLE_DEVICES": "0,1"}


@pytest.mark.parametrize(
    ("message", "kind", "advice"),
    [
        ("out of memory", LgcnError, "End the others"),
        ("CUDA-capable device(s) is/are busy or unavailable", LgcnError, "End the others"),
        ("no kernel image is available for execution on the device", InputError, "cluster.device=cpu"),
        ("an illegal memory access was encountered", torch.AcceleratorError, "illegal"),
    ],
)
def test_a_card_that_is_full_or_too_old_ends_in_advice(message, kind, advice):
    with pytest.raises(kind, match=advice), explaining_shortage("at the start", "End the others."):
        raise torch.AcceleratorError(f"CUDA error: {message}\nCompile with `TORCH_USE_CUDA_DSA`")


@pytest.mark.parametrize(
    ("backend", "device"), [("cpu:gloo,cuda:nccl", torch.device("cuda:0")), ("gloo", None)]
)
def test_nccl_is_told_the_workers_own_card(cards, tmp_path, monkeypatch, backend, device):
    """Rank 4 is the first of 3 workers on the second host. Left to itself, NCCL would take card 4 % 3."""
    cards((8, 0), (8, 0), (8, 0))
    given = {}
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda _, **options: given.update(options))
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    with process_group(Seat(4, 7, [4, 5, 6], "cuda", 1, 0, "127.0.0.1", None, backend, gpu=0), tmp_path):
        assert given.get("device_id") == device


@pytest.mark.parametrize(
    ("message", "is_loss"),
    [
        ("NCCL Async Error: remote process exited or there was a network error", True),
        ("NCCL communicator was aborted after a previous error", True),
        ("nccl hit async error on rank 1", True),
        ("mat1 and mat2 shapes cannot be multiplied", False),
    ],
)
def test_a_plain_error_from_nccl_is_a_lost_peer(message, is_loss):
    answer = Future()
    answer.set_exception(RayTaskError("serve", "", RuntimeError(message)))
    serve = SimpleNamespace(remote=lambda *_: SimpleNamespace(future=lambda: answer))
    error = Actor(SimpleNamespace(serve=serve), "worker", []).submit("train").exception()
    assert isinstance(error, Lost) == is_loss


@pytest.fixture
def nfs(monkeypatch):
    """Refuses an exclusive lock on a file that is open only for reading, as NFS does."""
    flock = fcntl.flock

    def lock(descriptor, mode):
        is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if mode & fcntl.LOCK_EX and is_read_only and not os.path.isdir(descriptor):
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", lock)


def test_a_kernel_is_compiled_and_cached_on_nfs(nfs, tmp_path):
    source = "from lgcn_dist.ops.jit import kernel\n@kernel\ndef twice(x: int):\n    return 2 * x\n"
    (tmp_path / "on_nfs.py").write_text(source + "answer = twice(21)\n")
    assert runpy.run_path(str(tmp_path / "on_nfs.py"))["answer"] == 42
    assert list(tmp_path.glob("__pycache__/*.nbi"))


def test_a_remote_file_is_copied_to_scratch_on_nfs(nfs, tmp_path):
    fsspec.filesystem("memory").pipe(f"{tmp_path}/shard", b"rows")
    scratch = Scratch("job", str(tmp_path))
    with open(scratch.local_copy(Location.of(f"memory://{tmp_path}/shard")), "rb") as copy:
        assert copy.read() == b"rows"
    scratch.close()


def test_workers_can_meet_at_an_ipv6_address():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with listen_at("::1", port := free_port("::1")), socket.create_connection(("::1", port)) as peer:
        assert peer.getpeername()[:2] == ("::1", port)


@pytest.mark.parametrize("setting", ["ray://127.0.0.1:10001", "auto"])
def test_a_ray_client_address_is_refused(small_data, tmp_path, monkeypatch, setting):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    with pytest.raises(InputError, match=r"=ray://127\.0\.0\.1:10001 .* on a node of the cluster"):
        lgcn_dist.train(small_data, {"cluster.address": setting}, output=tmp_path)
