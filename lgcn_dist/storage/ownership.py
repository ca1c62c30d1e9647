"""Tells the folders that this package made from those of its users."""

from collections.abc import Callable, Sequence

from lgcn_dist.storage.claims import CLAIMS
from lgcn_dist.storage.location import Location

_LOG_SUFFIXES = (".log", ".out", ".err")
_HOLDER_FIELDS = {"host", "pid", "space"}


def _is_bystander(name: str) -> bool:
    """Whether a shell, a scheduler or the system may have put this into a folder that is otherwise new."""
    return name.startswith(".") or name == "lost+found" or name.endswith(_LOG_SUFFIXES)


def strangers_in(folder: Location, is_expected: Callable[[str], object] = lambda _: False) -> list[str]:
    """Returns the names in the folder that make it somebody else's. Hidden files and logs do not."""
    return [name for name in folder.names() if not (_is_bystander(name) or is_expected(name))]


def some_of(names: Sequence[str]) -> str:
    """Returns the first few names, for a message."""
    return ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")


def was_claimed(folder: Location) -> bool:
    """Whether a job has held the folder. A folder that merely has the name `claims` does not count."""
    records = folder / CLAIMS
    for name in reversed(records.names()):
        if name[:6].isdigit() and name[6:] == ".json":
            holder = (records / name).read_json()
            if isinstance(holder, dict) and holder.keys() >= _HOLDER_FIELDS:
                return True
            return not (records / name).exists() and was_claimed(folder)  # a successor has just removed it
    return False


def unclaimed(folder: Location, names: set[str]) -> set[str]:
    """Returns those of the names that are in the folder although no job has ever held it."""
    present = names.intersection(folder.names())
    if not strangers_in(folder / CLAIMS):
        present.discard(CLAIMS)  # a job may be making its first claim
    return set() if was_claimed(folder) else present
