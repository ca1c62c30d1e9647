"""Errors meant for users. Each carries the exit code of the command."""


class LgcnError(Exception):
    """The run failed."""

    exit_code = 1
    retry = True  # whether the same call may succeed later


class InputError(LgcnError):
    """Bad settings or input."""

    exit_code = 2
    retry = False


class Diverged(LgcnError):
    """The loss is NaN or infinite."""

    retry = False


class Lost(LgcnError):
    """A process or host of the job died or hung."""


class TryLater(LgcnError):
    """Another run holds the output, or the cluster has no room."""

    exit_code = 75


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after a checkpoint was saved."""
