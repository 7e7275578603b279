"""Names, ports and interfaces of this node."""

import os
import socket
from collections.abc import Container

# Below the range from which Linux gives ports to outgoing connections, which could take ours before the program does.
_PORTS = range(20000, 32000)


def hostname() -> str:
    return os.uname().nodename


def free_port(avoid: Container[int] = ()) -> int:
    first = int.from_bytes(os.urandom(4), "big")
    for offset in range(len(_PORTS)):
        port = _PORTS[(first + offset) % len(_PORTS)]
        if port not in avoid and _is_free(port):
            return port
    raise OSError(f"no port is free between {_PORTS.start} and {_PORTS.stop}")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True


def interface(name: str) -> str:
    if name != "default-route":
        return name
    with open("/proc/net/route") as table:
        routes = [(int(row[6]), row[0]) for row in map(str.split, table) if row[1] == row[7] == "00000000"]
    if not routes:
        raise OSError(f"{hostname()} has no default route; name an interface instead")
    return min(routes)[1]
