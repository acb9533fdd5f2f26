"""Lets Open MPI start its daemons through our runners, so that workers need no SSH between them.

mpirun is given this module in place of ssh. That asks node 0's coordinator, which asks the node that is meant.
"""

from __future__ import annotations

import os
import shlex
import socket
import tempfile
import threading
from typing import Callable

from trialyard.runner import entry
from trialyard.runner.launch.rendezvous import JsonSocket, Message

_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
# Left by an mpirun or srun with which the platform started the runner.
_OUTER = ("OMPI_COMM_", "OMPI_UNIVERSE_", "OMPI_APP_", "OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix", "PMIX_")


def host_name(node: int) -> str:
    """Only this module reads these names, so they need not resolve, and two nodes on one machine stay two."""
    return f"trialyard-node-{node}" if node else "localhost"


def prepare(plan: Message) -> socket.socket:
    """On node 0: writes the hostfile, sets what the commands read, and gives the socket for `serve`."""
    hostfile, agent, socket_path = (os.path.join(plan["scratch"], name) for name in ("hostfile", "agent", "socket"))
    with open(hostfile, "w") as file:
        file.writelines(f"{host_name(node)} slots={plan['perNode']}\n" for node in range(plan["nodes"]))
    with open(agent, "w") as file:
        file.write(f'exec {shlex.join(entry.argv("launch.mpi", socket_path))} "$@"\n')
    os.environ["HOSTFILE"] = hostfile
    os.environ.update({f"NODE_{node}": host_name(node) for node in range(plan["nodes"])})
    for prefix, shell in (("OMPI_MCA_", "rsh"), ("PRTE_MCA_", "ssh")):  # Open MPI 4, and 5
        os.environ[f"{prefix}plm_{shell}_agent"] = f"/bin/sh {agent}"
        os.environ[f"{prefix}plm_{shell}_no_tree_spawn"] = "1"
        os.environ[f"{prefix}plm"] = shell
    server = socket.socket(socket.AF_UNIX)
    server.bind(socket_path)
    server.listen(plan["nodes"] + 8)
    return server


def environment(env: dict[str, str], scratch: str) -> dict[str, str]:
    """The environment for an mpirun, or for one of its daemons."""
    inside = "OMPI_COMM_WORLD_RANK" in env or "PMIX_RANK" in env
    private = tempfile.mkdtemp(dir=scratch, prefix="")  # Two that start at once would race for one folder.
    return {
        "LD_LIBRARY_PATH": "",  # mpirun warns about forwarding what is not set.
        **{name: value for name, value in env.items() if not (inside and name.startswith(_OUTER))},
        **{f"TRIALYARD_OWN_{name}": env.get(name, "") for name in (*_PATHS, "TMPDIR")},
        "TMPDIR": private,
        "TRIALYARD_MPI_TMPDIR": private,
        "OMPI_MCA_ras": "^slurm,gridengine,tm,lsf",  # The nodes are ours, and not a scheduler's.
        "PRTE_MCA_ras": "^slurm,gridengine,pbs,lsf",
        "OMPI_MCA_if_base_do_not_resolve": "1",
    }


def for_daemon(twin: bool) -> dict[str, str]:
    """What node 0 tells another node's ranks. A `twin` has the host name of a second node."""
    paths = {f"TRIALYARD_HEAD_{name}": os.environ.get(name, "") for name in _PATHS}
    return {**paths, "TRIALYARD_TWIN": "1"} if twin else paths


def for_rank(env: dict[str, str]) -> None:
    """Puts this node's own paths where node 0's were forwarded, and adds what torch.distributed reads."""
    private = env.pop("TRIALYARD_MPI_TMPDIR")
    if env.get("TMPDIR") == private:  # Any other value comes from the launch's `env`, and stays.
        del env["TMPDIR"]
    if env.pop("TRIALYARD_TWIN", None):  # Shared memory is named after the host, so twins would overwrite each other's.
        for part in ("btl_vader", "btl_sm", "osc_rdma", "osc_sm"):
            env[f"OMPI_MCA_{part}_backing_directory"] = private
    for name in (*_PATHS, "TMPDIR"):
        own = env.pop(f"TRIALYARD_OWN_{name}")
        head, value = env.pop(f"TRIALYARD_HEAD_{name}", own), env.pop(name, own)
        if value != own != head:
            value = value.replace(head, own) if head else os.pathsep.join(filter(None, [value.rstrip(os.pathsep), own]))
        if value:
            env[name] = value
    for ours, theirs in (("RANK", "RANK"), ("WORLD_SIZE", "SIZE"), ("LOCAL_RANK", "LOCAL_RANK")):
        env[ours] = env.get(f"OMPI_COMM_WORLD_{theirs}", "0")
    env["LOCAL_WORLD_SIZE"] = env.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1")


def serve(server: socket.socket, start_daemon: Callable[[int, str], int]) -> None:
    def answer(link: JsonSocket) -> None:
        if request := link.receive():
            link.send({"code": start_daemon(request["node"], request["line"])})
        link.close()

    while True:
        threading.Thread(target=answer, args=(JsonSocket(server.accept()[0]),), daemon=True).start()


def main(socket_path: str, host: str, *words: str) -> int:
    """As ssh: runs the words in a shell on the host, and gives their exit code."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(socket_path)
    link = JsonSocket(connection)
    link.send({"node": int(host.rpartition("-")[2]), "line": " ".join(words)})
    return int((link.receive() or {"code": 255})["code"])
