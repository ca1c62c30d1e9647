import importlib.util
import multiprocessing
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from lgcn_dist.ops import gpu, select
from tests.ops.gpu_cases import CASES, LARGE_CASES, Case, start_interpreter

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SELECT, SPMM = Case("compiled", [300, 1], 40, k=8), Case("compiled", [300, 1], 100)


@pytest.fixture(scope="module")
def interpreter():
    """Triton decides at import whether it interprets, so that takes a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_interpreter) as process:
        yield process


@pytest.fixture
def compile_for(monkeypatch):
    """Runs a case on CPU tensors, and returns what each launch compiles for a GPU in place of running it."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    run, kernels = JITFunction.run, []

    def compile_only(function, *args, **kwargs):
        kernels.append(run(function, *args, **kwargs | {"warmup": True}))

    def compile_for(capability, case, inputs=None):
        card = SimpleNamespace(
            get_current_device=lambda: capability,  # Triton keeps its kernels by device
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
        monkeypatch.setattr(driver, "_active", card)
        kernels.clear()
        case.run(*inputs or case.inputs())
        return list(kernels)

    monkeypatch.setattr(JITFunction, "run", compile_only)
    monkeypatch.setattr(gpu, "_has_triton", lambda device: True)
    return compile_for


def spilled_bytes(kernel, folder):
    from triton import knobs

    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", folder / "kernel.cubin"]
    return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


@needs_triton
@pytest.mark.parametrize("case", CASES, ids=str)
def test_interpreted_kernels_equal_the_oracle(interpreter, case):
    interpreter.submit(case.check, "cpu").result()


@needs_gpu
@pytest.mark.parametrize("case", CASES + LARGE_CASES, ids=str)
def test_kernels_on_a_gpu_equal_the_oracle(case):
    case.check("cuda")


@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_kernels_compile_without_spills_or_32_bit_offsets(compile_for, capability, dtype, tmp_path):
    cases = [replace(case, dtype=dtype) for case in (SELECT, SPMM)]
    kernels = [kernel for case in cases for kernel in compile_for(capability, case)]
    assert len({kernel.name for kernel in kernels}) == 6
    for kernel in kernels:
        assert f".target sm_{capability}" in kernel.asm["ptx"]
        assert spilled_bytes(kernel, tmp_path) == 0
        assert not re.search(r"arith\.muli .*i32", kernel.asm["ttir"])
        assert all(atomic.endswith(".f32") for atomic in re.findall(r"\batom\.\S+", kernel.asm["ptx"]))


@needs_triton
def test_the_largest_k_fits_in_registers_and_a_larger_one_takes_plain_torch(
    compile_for, tmp_path, monkeypatch
):
    assert {spilled_bytes(kernel, tmp_path) for kernel in compile_for(80, replace(SELECT, k=32))} == {0}
    monkeypatch.setattr(select, "runs_compiled", lambda x: False)  # as for a CUDA tensor
    assert not compile_for(80, replace(SELECT, k=33))


@needs_triton
@pytest.mark.parametrize("case", [SELECT, SPMM], ids=str)
def test_other_sizes_and_slices_of_a_matrix_compile_nothing_new(compile_for, case):
    known = {kernel.hash for kernel in compile_for(80, case)}
    for degrees in ([1], [200], [128] * 16, [70_000, *[0] * 32]):
        matrix, xs, grad = replace(case, degrees=degrees, num_src=len(degrees)).inputs()
        unaligned = [torch.cat([part[:1], part])[1:] for part in matrix]
        assert set() < {kernel.hash for kernel in compile_for(80, case, (unaligned, xs, grad))} <= known


@pytest.mark.parametrize(("capability", "reason"), [((7, 5), "capability 8"), ((9, 0), "triton.runtime")])
def test_a_gpu_on_which_triton_cannot_run_takes_plain_torch(monkeypatch, capability, reason):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setitem(sys.modules, "triton.runtime", None)
    with pytest.warns(UserWarning, match=f"plain torch on cuda:0.*{reason}"):
        assert not gpu._has_triton.__wrapped__(torch.device("cuda:0"))


def test_cpu_tensors_do_not_import_triton():
    script = """
import sys
from tests.ops.gpu_cases import CASES
for case in CASES[0], CASES[-1]:
    case.run(*case.inputs())
assert "triton" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}{script}"], check=True)
