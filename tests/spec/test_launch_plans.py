"""Launch modes as pure functions, and what is refused of them, of metrics sources and of the monitor."""

import itertools
import subprocess

import pytest

from trialyard.spec.command import Command
from trialyard.spec.launch import Launch, Pattern, command_lines, rounds

MPIRUN = "mpirun -tag-output -allow-run-as-root {} -bind-to numa:overload-allowed,if-supported {} prog"
DEFAULTS = (
    "-mca pml ob1 -mca btl ^openib -mca btl_tcp_if_exclude lo,docker0 -mca coll_hcoll_enable 0 "
    "-x PATH -x LD_LIBRARY_PATH"
)


@pytest.mark.parametrize(
    ("kind", "nodes", "expected"),
    [
        ({"type": "all-nodes"}, 3, "0,1,2"),
        ({"type": "pair-wise"}, 4, "0,3;1,2 / 0,1;2,3 / 0,2;3,1"),
        ({"type": "pair-wise"}, 1, ""),
        ({"type": "k-batch", "batch": 3}, 7, "0,1,2;3,4,5"),
        ({"type": "k-batch", "batch": 3}, 2, ""),
    ],
)
def test_patterns(kind, nodes, expected):
    planned = rounds(Launch(mode="mpi", pattern=kind), "prog", nodes)
    assert " / ".join(";".join(",".join(map(str, step.group)) for step in steps) for steps in planned) == expected


@pytest.mark.parametrize("nodes", range(2, 10))
def test_each_pair_meets_once_and_no_node_is_in_two_at_a_time(nodes):
    planned = Pattern(type="pair-wise").groups(nodes)
    assert sorted(tuple(sorted(pair)) for pairs in planned for pair in pairs) == list(
        itertools.combinations(range(nodes), 2)
    )
    assert all(len(set(itertools.chain(*pairs))) == nodes - nodes % 2 for pairs in planned)


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (
            {"mode": "local", "procNum": 2, "prefix": "nice -n {proc_rank}"},
            [f"PROC_RANK={r} nice -n {r} prog" for r in "01"],
        ),
        ({"mode": "local", "env": {"CUDA_VISIBLE_DEVICES": ""}}, ['PROC_RANK=0 CUDA_VISIBLE_DEVICES="" prog']),
        (
            {"mode": "torch.distributed"},
            [
                "torchrun --no_python --nproc_per_node=8 --nnodes=$NNODES --node_rank=$NODE_RANK "
                "--master_addr=$MASTER_ADDR --master_port=$MASTER_PORT prog"
            ],
        ),
        (
            {"mode": "torch.distributed", "procNum": 2, "nodeNum": 1, "env": {"A": "{proc_rank}"}},
            ["A=0 torchrun --no_python --nproc_per_node=2 --master_port=$MASTER_PORT prog"],
        ),
        ({"mode": "mpi", "procNum": 4}, [MPIRUN.format('-hostfile "$HOSTFILE" -map-by ppr:4:node', DEFAULTS)]),
        ({"mode": "mpi", "procNum": 4, "nodeNum": 1}, [MPIRUN.format("-host localhost:4", DEFAULTS)]),
        (
            {
                "mode": "mpi",
                "pattern": {"type": "pair-wise"},
                "mca": {"pml": "ucx"},
                "env": {"A": "a b", "PATH": "", "B": ""},
            },
            [MPIRUN.format("-host $NODE_0:1,$NODE_1:1", '-mca pml ucx -x A="a b" -x PATH -x B -x LD_LIBRARY_PATH')],
        ),
    ],
)
def test_command_lines_for_two_nodes(launch, expected):
    assert command_lines(Launch.model_validate(launch), "prog", 2) == expected


def test_one_mpirun_serves_all_nodes_unless_each_runs_alone():
    assert [
        [step.node for step in rounds(Launch(mode="mpi", node_num=count), "prog", 3)[0]] for count in ("all", 2, 1)
    ] == [
        [0],
        [0],
        [0, 1, 2],
    ]


def test_a_shell_reads_variables_but_never_a_parameter():
    value = "{proc_rank} $(echo x) 'a' \"b\"; c"
    command = Command('printf "%s|" {{text}} "$A" && echo $PROC_RANK', {"text"}).render({"text": value})
    line = command_lines(Launch(mode="local", proc_num=6, env={"A": 'node "$(({proc_rank}/4))" \\$5\\'}), command)[5]
    assert subprocess.check_output(["bash", "-c", line], text=True) == f'{value}|node "1" $5\\|5\n'


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"launch": "torch"}, "launch: unknown value 'torch'"),
        ({"launch": {"mode": "local", "procNum": 0}}, "launch.procNum: should be greater than or equal to 1"),
        ({"launch": {"mode": "mpi", "nodeNum": "most"}}, "launch.nodeNum: expected a number of nodes from 1, or all"),
        ({"launch": {"mode": "mpi", "prefix": "nice"}}, "launch.prefix: only the mode local takes this"),
        ({"launch": {"mode": "local", "env": {"A": "{{x}}"}}}, "launch.env.A: parameters are not filled in here"),
        ({"launch": {"mode": "mpi", "pattern": "k-batch"}}, "batch: is required"),
        ({"launch": {"mode": "mpi", "env": {"HF_TOKEN": "hush-hush"}}}, "launch.env.HF_TOKEN: a secret here would be"),
        ({"metrics": {"tensorboard": "gs://bucket/run"}}, "tensorboard: must be a name in the trial's own folder"),
        ({"metrics": {"tensorboard": ".", "exclude": ["("]}}, "not a valid regular expression"),
        ({"metrics": {"jsonl": "-", "csv": "log.csv"}}, "give exactly one of regex, csv, jsonl and tensorboard"),
        ({"monitor": {"sampleInterval": "1ms"}}, "monitor.sampleInterval: must be at least 0.1s"),
    ],
)
def test_refusals(yard, keys, message):
    yard.write(**keys)
    error = yard.cli("validate", "exp.yml", code=2).err
    assert message in error and "exp.yml:" in error and "hush-hush" not in error


def test_an_unquoted_number_keeps_its_text_and_null_is_forwarded(yard):
    yard.write()
    with (yard.project / "exp.yml").open("a") as file:
        file.write("launch: {mode: mpi, proc_num: 2, env: {A: 1.10, B: null}, mca: {coll_hcoll_enable: 0}}\n")
    launch = Launch.model_validate(yard.json("validate", "exp.yml", "--json")["launch"])
    assert "-mca coll_hcoll_enable 0 -x A=1.10 -x B " in command_lines(launch, "prog")[0]
