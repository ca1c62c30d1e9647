"""Which of this machine's GPUs torch can use, and the variables that show them to a process."""

import functools
import os
import re
from collections.abc import Sequence

from lgcn_dist.progress import log

_CUDA, _ROCM = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


def _has_code_for(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Machine code (`sm_86`) suits later cards of its major version, and PTX (`compute_86`) all later."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return False


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)


def gpu_numbers() -> list[int]:
    """The numbers of the cards that torch's build and the driver support. torch counts the others too."""
    import torch

    numbers = list(range(torch.cuda.device_count()))
    if numbers and not torch.cuda.is_available():
        _warn_once(
            f"Leaving out this machine's GPUs: their driver cannot run torch {torch.__version__}. "
            "Update the driver, or install a build of torch for it."
        )
        return []
    for number in [] if torch.version.hip else numbers.copy():
        major, minor = torch.cuda.get_device_capability(number)
        if not _has_code_for((major, minor), torch.cuda.get_arch_list()):
            _warn_once(
                f"Leaving out GPU {number}: torch {torch.__version__} has no code for its compute "
                f"capability {major}.{minor}. Install a build of torch that has."
            )
            numbers.remove(number)
    return numbers


def usable_gpus() -> int:
    return len(gpu_numbers())


def showing(ids: Sequence[str]) -> dict[str, str]:
    """The environment variables under which a process sees these cards. On ROCm, Ray has set HIP's."""
    names = [name for name in (_CUDA, _ROCM) if name in os.environ] or [_CUDA]
    return dict.fromkeys(names, ",".join(ids))


def showing_usable() -> dict[str, str]:
    """The environment variables that hide the cards which torch cannot use. Empty if it can use them all."""
    import torch

    numbers = gpu_numbers()
    if len(numbers) == torch.cuda.device_count():
        return {}
    visible = os.environ.get(_CUDA)
    return showing([visible.split(",")[number] if visible else str(number) for number in numbers])
