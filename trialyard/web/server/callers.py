"""Asks the system which user is at the other end of a loopback connection, since NNI's clients send no token.

Linux answers through sock_diag(7), as it does for `ss`. psutil would not do: it finds a socket by its process, and a
user may not look into the sshd process that serves their own `ssh -L`.
"""

import ipaddress
import os
import socket
import struct
import sys

Endpoint = tuple[str, int]

NETLINK_SOCK_DIAG = 4
SOCK_DIAG_BY_FAMILY = 20
NLM_F_REQUEST = 1
ALL_STATES = 0xFFFFFFFF
NO_COOKIE = b"\xff" * 8

# These are the kernel's nlmsghdr, the start of inet_diag_req_v2, the start of inet_diag_sockid, and inet_diag_msg.
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI")
_ENDS = struct.Struct("!HH16s16s")
_REPLY = struct.Struct("=4x4s44x12xII")


def is_owner(client: Endpoint, server: Endpoint) -> bool:
    """Whether this process's user made the connection. Root is another user: a proxy that it runs serves everybody."""
    return user_of(client, server) == os.geteuid()


def can_tell() -> bool:
    """Whether this system names the user of a connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        return is_owner(client.getsockname(), listener.getsockname())


def user_of(client: Endpoint, server: Endpoint) -> int | None:
    """None if the connection is not an open one over loopback, or if the system cannot tell."""
    try:
        source, target = _address(client[0]), _address(server[0])
    except ValueError:
        return None
    if sys.platform != "linux" or not (source.is_loopback and target.is_loopback):
        return None
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    ends = _ENDS.pack(client[1], server[1], source.packed, target.packed)
    any_interface = bytes(4)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, ALL_STATES) + ends + any_interface + NO_COOKIE
    header = _HEADER.pack(_HEADER.size + len(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + request)
            reply = kernel.recv(4096, socket.MSG_DONTWAIT)  # The kernel has answered by the time that `send` returns.
    except OSError:
        return None
    if _HEADER.unpack_from(reply)[1] != SOCK_DIAG_BY_FAMILY:
        return None
    ports, user, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # Without such a connection, the kernel describes a listener on the client's port, if there is one. And a socket
    # that its process has closed has no inode, and is shown as root's.
    return int(user) if ports == ends[:4] and inode else None


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address
