"""The one file that `ray submit` uploads. It runs `lgcn-dist` on the cluster that it finds itself in.

    ray submit cluster/on-premises.yaml cluster/submit.py -- train s3://bucket/config.yaml

lgcn_dist must be installed on every node.
"""

import functools
import os
from collections.abc import Callable
from typing import Any


def on_this_cluster(command: Callable[..., Any]) -> Callable[..., Any]:
    """Later settings win, so an address in the user's file or overrides replaces this one."""

    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        for name in arguments.keys() & {"settings", "overrides"}:
            arguments[name] = ["cluster.address=auto", *(arguments[name] or [])]
        return command(**arguments)

    return run


def main() -> None:
    # Ray's launcher sets this for every command. It must go before Arrow and torch size their pools by it.
    if os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]
    from lgcn_dist import cli

    for command in cli.app.registered_commands:
        assert command.callback
        command.callback = on_this_cluster(command.callback)
    cli.main()


if __name__ == "__main__":
    main()
