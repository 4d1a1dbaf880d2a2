"""Ports on loopback for the servers that tests start."""

import contextlib
import random
import socket


def free_port():
    """Below the range from which the system gives clients theirs, so none takes it meanwhile."""
    for port in random.SystemRandom().sample(range(15_000, 30_000), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")
