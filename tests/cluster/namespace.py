"""Servers and their clients run only where they can reach nothing but each other."""

import os
import socket
from pathlib import Path

ISOLATED = Path(__file__).with_name("isolated")


def require_isolation():
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or not os.environ.get("SHARDWRIGHT_ISOLATED"):
        raise RuntimeError(f"This starts servers, so run it with `make test-cluster`, or under {ISOLATED}.")
