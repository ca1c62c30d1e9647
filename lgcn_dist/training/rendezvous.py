"""The socket at which the workers of several hosts find each other. It needs no torch."""

import socket


def listen_at(address: str, port: int) -> socket.socket:
    """Listens on the one interface that has this IPv4 or IPv6 address."""
    return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)


def free_port(address: str) -> int:
    with listen_at(address, 0) as probe:
        return int(probe.getsockname()[1])
