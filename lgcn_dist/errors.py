"""Errors meant for users. Each carries the exit code of the command."""


class LgcnError(Exception):
    """The run failed."""

    exit_code = 1


class InputError(LgcnError):
    """Bad settings or input. The same call will fail again."""

    exit_code = 2


class TryLater(LgcnError):
    """Another run holds the output, or the cluster has no room."""

    exit_code = 75


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after a checkpoint was saved."""
