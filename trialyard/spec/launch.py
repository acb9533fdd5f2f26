"""Launch modes: how one command becomes many ranks. `rounds` gives the command lines that the runners start."""

import re
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, model_validator

from trialyard.errors import InputError, Key, MissingKey
from trialyard.spec.base import Block
from trialyard.spec.sections.base import Env
from trialyard.spec.values import NodeCount

DEFAULT_MCA = {"pml": "ob1", "btl": "^openib", "btl_tcp_if_exclude": "lo,docker0", "coll_hcoll_enable": "0"}
FORWARDED = ("PATH", "LD_LIBRARY_PATH")
BINDING = "numa:overload-allowed,if-supported"  # also with more ranks than cores, and on macOS
MAX_RANKS = 4096  # on one node

_MODE_OF = {"prefix": "local", "mca": "mpi", "pattern": "mpi"}
_WORD = re.compile(r"[\w@%+=:,./^-]+")
_PLAIN_COMMAND = re.compile(r"""[\w./-]+( +(?:[\w@%+=:,./-]|'[^']*'|"[^"$`\\]*")+)*""")
_PLACEHOLDER = re.compile(r"\{\{\s*\w[\w.-]*\s*\}\}")
_NEEDS_A_SHELL = (".", "cd", "command", "eval", "exec", "exit", "export", "source", "time", "ulimit")


class Pattern(Block):
    """Which nodes run together, in which round."""

    type: Literal["all-nodes", "pair-wise", "k-batch"]
    batch: PositiveInt | None = Field(None, description="The nodes in each group of k-batch.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type == "k-batch" and self.batch is None:
            raise MissingKey(("batch",), "It is the number of nodes in each group.")
        if self.type != "k-batch" and self.batch is not None:
            raise InputError("only k-batch has a batch. Remove it.", ("batch",))
        return self

    def groups(self, nodes: int) -> list[list[tuple[int, ...]]]:
        """Rounds, each of groups that run at the same time."""
        if self.type == "all-nodes":
            return [[tuple(range(nodes))]]
        if self.batch:
            batches = [tuple(range(at, at + self.batch)) for at in range(0, nodes - self.batch + 1, self.batch)]
            return [batches] if batches else []
        # A round-robin tournament. With an odd number of nodes, the one that is paired with the extra seat sits out.
        seats = nodes + nodes % 2
        found = []
        for turn in range(seats - 1):
            table = [0, *(1 + (turn + seat) % (seats - 1) for seat in range(seats - 1))]
            pairs: list[tuple[int, ...]] = [(table[seat], table[-1 - seat]) for seat in range(seats // 2)]
            found.append([pair for pair in pairs if nodes not in pair])
        return [pairs for pairs in found if pairs]


class Launch(Block):
    """Runs the command as several ranks, on every node of the lease."""

    mode: Literal["local", "torch.distributed", "mpi"]
    proc_num: int | None = Field(
        None, ge=1, le=MAX_RANKS, description="Ranks on each node. Default: 8 for torch.distributed, else 1."
    )
    node_num: NodeCount = Field("all", description="With 1, each node runs alone. Otherwise they all run together.")
    env: Env = Field(default_factory=dict, description="A shell reads the values. With mpi, an empty one is forwarded.")
    prefix: str | None = Field(None, description="local: goes before the command. Takes {proc_rank} and {proc_num}.")
    parallel: bool = Field(True, description="local: false runs the ranks one by one.")
    mca: dict[str, str] | None = Field(None, description="mpi: replaces the default MCA parameters.")
    pattern: Pattern | None = Field(None, description="mpi: runs groups of nodes, in rounds.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, mode in _MODE_OF.items():
            if getattr(self, key) and self.mode != mode:
                raise InputError(f"only the mode {mode} takes this, and not {self.mode}. Remove it.", (key,))
        if not self.parallel and self.mode != "local":
            raise InputError(f"the ranks of {self.mode} always run together. Remove it.", ("parallel",))
        if self.pattern and self.node_num == 1:
            raise InputError("with nodeNum: 1 each node runs alone, so there are no groups. Remove one.", ("pattern",))
        for name, value in self.env.items():
            if not isinstance(value, str):
                raise InputError(
                    "a secret here would be on a command line. Move it to the `env` beside `launch`, "
                    "which every rank gets.",
                    ("env", name),
                )
            _refuse_placeholder(value, ("env", name))
        _refuse_placeholder(self.prefix or "", ("prefix",))
        return self

    @property
    def ranks(self) -> int:
        """The number of ranks on each node."""
        return self.proc_num or (8 if self.mode == "torch.distributed" else 1)

    def first_rank(self, node: int) -> int:
        """The number under which a node's first rank reports."""
        return 0 if self.mode == "local" or self.node_num == 1 else node * self.ranks

    def runs(self, node: int, nodes: int) -> int:
        """How often each rank of a node runs."""
        return sum(node in group for groups in self.pattern.groups(nodes) for group in groups) if self.pattern else 1


class Step(NamedTuple):
    """One command line. Its shell has NNODES, NODE_RANK, MASTER_ADDR and MASTER_PORT, which describe `group`."""

    node: int  # where it is started
    group: tuple[int, ...]  # the nodes that work together; the first is the master
    launcher: str  # starts `command` once per rank. Empty where the step is one rank itself.
    command: str
    env: dict[str, str]

    def __str__(self) -> str:
        return f"{self.launcher} {_as_words(self.command)}" if self.launcher else self.command


def rounds(launch: Launch, command: str | Sequence[str], nodes: int = 1) -> list[list[Step]]:
    """Rounds run in order, and the steps of one together. `command` may be a list with one for each node."""
    commands = [command] * nodes if isinstance(command, str) else command
    everyone = tuple(range(nodes))
    alone = launch.node_num == 1 or nodes == 1
    group_of = [(node,) if alone else everyone for node in everyone]
    if launch.mode == "local":
        by_rank = [
            [
                Step(node, group_of[node], "", _local(launch, commands[node], rank), {"PROC_RANK": str(rank)})
                for node in everyone
            ]
            for rank in range(launch.ranks)
        ]
        return [[step for steps in by_rank for step in steps]] if launch.parallel else by_rank
    if launch.mode == "torch.distributed":
        line = _torchrun(launch, alone)
        return [[Step(node, group_of[node], line, commands[node], {}) for node in everyone]]
    if launch.pattern:
        return [
            [
                Step(
                    0,
                    group,
                    _mpirun(launch, "-host " + ",".join(f"$NODE_{node}:{launch.ranks}" for node in group)),
                    commands[0],
                    {"SB_MODE_SERIAL_INDEX": str(serial), "SB_MODE_PARALLEL_INDEX": str(parallel)},
                )
                for parallel, group in enumerate(groups)
            ]
            for serial, groups in enumerate(launch.pattern.groups(nodes))
        ]
    if alone:
        line = _mpirun(launch, f"-host localhost:{launch.ranks}")
        return [[Step(node, (node,), line, commands[node], {}) for node in everyone]]
    line = _mpirun(launch, f'-hostfile "$HOSTFILE" -map-by ppr:{launch.ranks}:node')
    return [[Step(0, everyone, line, commands[0], {})]]


def command_lines(launch: Launch | None, command: str, nodes: int = 1) -> list[str]:
    """The lines to show to the user: each of them once, however many nodes run it."""
    if launch is None:
        return [command]
    return list(dict.fromkeys(str(step) for steps in rounds(launch, command, nodes) for step in steps))


def _local(launch: Launch, command: str, rank: int) -> str:
    prefix = _filled(launch.prefix or "", launch, rank).strip()
    return " ".join(filter(None, [f"PROC_RANK={rank}", *_assignments(launch, rank), prefix, _as_words(command)]))


def _torchrun(launch: Launch, alone: bool) -> str:
    meeting = [] if alone else ["--nnodes=$NNODES", "--node_rank=$NODE_RANK", "--master_addr=$MASTER_ADDR"]
    flags = ["--no_python", f"--nproc_per_node={launch.ranks}", *meeting, "--master_port=$MASTER_PORT"]
    return " ".join([*_assignments(launch, 0), "torchrun", *flags])


def _mpirun(launch: Launch, placement: str) -> str:
    mca = DEFAULT_MCA if launch.mca is None else launch.mca
    forwarded = [name for name in dict.fromkeys([*launch.env, *FORWARDED]) if not launch.env.get(name)]
    return " ".join(
        [
            f"mpirun -tag-output -allow-run-as-root {placement} -bind-to {BINDING}",
            *(f"-mca {_literal(name)} {_literal(value)}" for name, value in mca.items()),
            *(f"-x {variable}" for variable in [*_assignments(launch, 0), *forwarded]),
        ]
    )


def _assignments(launch: Launch, rank: int) -> list[str]:
    given = {name: str(value) for name, value in launch.env.items() if value or launch.mode != "mpi"}
    return [f"{name}={_expanding(_filled(value, launch, rank))}" for name, value in given.items()]


def _refuse_placeholder(text: str, key: Key) -> None:
    if found := _PLACEHOLDER.search(text):
        raise InputError(f"parameters are not filled in here. Move {found[0]} to the command.", key)


def _filled(template: str, launch: Launch, rank: int) -> str:
    return template.replace("{proc_rank}", str(rank)).replace("{proc_num}", str(launch.ranks))


def _literal(text: str) -> str:
    return text if _WORD.fullmatch(text) else shlex.quote(text)


def _expanding(text: str) -> str:
    """One word, in which a shell still expands $NAME and $((sums))."""
    return text if _WORD.fullmatch(text) else '"' + re.sub(r'("|\\(?!\$))', r"\\\1", text) + '"'


def _as_words(command: str) -> str:
    """Makes a command fit to follow a launcher. One that needs a shell gets its own, with the rank's variables."""
    command = command.strip()
    plain = _PLAIN_COMMAND.fullmatch(command) and command.split()[0] not in _NEEDS_A_SHELL
    return command if plain else f"bash -c {shlex.quote(command)}"
