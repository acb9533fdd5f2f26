"""This process's place among those of a distributed run, from the launcher's variables."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from trialyard.models.errors import Refused

# The variables of the rank, the size, and the same two within a node.
_TORCH = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE")
_NODES = ("TRIALYARD_NODE", "TRIALYARD_NODES", "", "")


class World(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @classmethod
    def of(cls, env: Mapping[str, str]) -> World:
        """A platform may set RANK once per node, so the signs of a launcher come first."""
        if "TORCHELASTIC_RUN_ID" in env:
            names = _TORCH
        elif "OMPI_COMM_WORLD_SIZE" in env:
            names = _MPI
        elif "PROC_RANK" in env:  # one of several copies, each on its own
            return cls(local_rank=_number(env, "PROC_RANK", 0))
        else:
            names = _TORCH if "RANK" in env and "WORLD_SIZE" in env else _NODES
        return cls(*(_number(env, name, default) for name, default in zip(names, cls())))

    def address(self) -> str:
        """Where rank 0 waits for the others."""
        host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
        if not host or not port:
            raise Refused(
                f"{self.size} ranks have nowhere to meet: set MASTER_ADDR to the host of rank 0, and MASTER_PORT to a "
                "free port on it",
                2,
            )
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _number(env: Mapping[str, str], name: str, default: int) -> int:
    text = env.get(name, str(default))
    if not text.isdecimal():
        raise Refused(f"the variable {name} must be a whole number, not {text!r}", 2)
    return int(text)
