"""Real torchrun and real Open MPI, on one machine and on hosts that each have an sshd."""

import importlib.util
import os
import shutil

import pytest

from tests.runner import ranks
from tests.runner.ranks import measured, seen
from tests.yard import ID, wait_for

pytestmark = pytest.mark.stack

# Loopback may be the only network there is.
MCA = {"pml": "ob1", "btl": "self,vader,tcp", "btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo"}
MPI = {"mode": "mpi", "procNum": 2, "mca": MCA}
ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([rank + 1.0])
dist.all_reduce(total)
trial.report(total=total)
dist.barrier()
"""
# Open MPI's own library, so that no compiler or binding is needed.
MPI_SUM = """
import ctypes
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
known = [ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_" + name)) for name in ("int", "op_sum", "comm_world")]
mine, total = ctypes.c_int(rank + 1), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Allreduce(ctypes.byref(mine), ctypes.byref(total), 1, *known)
mpi.MPI_Finalize()
trial.report(total=total.value)
"""


@pytest.fixture
def torch():
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch: pip install '.[models]'")


@pytest.fixture
def mpirun():
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI: install openmpi-bin")


def test_torchrun_gives_each_trial_a_port_of_its_own(yard, torch):
    both = "while open(os.environ['STAGE'] + '/ranks').read().count('\\n') < 4: time.sleep(0.05)"
    ranks.write(yard, {"mode": "torch.distributed", "procNum": 2}, both, maxTrialNumber=2, trialConcurrency=2)
    yard.run("--strict")
    assert len({one["MASTER_PORT"] for one in seen(yard)}) == 2
    assert measured(yard, 1)["line"] == {(0, 0): 0, (0, 1): 1}


def test_torchrun_on_two_hosts_where_a_failed_rank_ends_the_other_and_is_named(yard, sshd, torch):
    ranks.on_hosts(yard, [sshd(), sshd()])
    # Rank 1 fails once rank 0 has no more need of it, and without the interpreter's shutdown, which gloo may abort.
    then = ALL_REDUCE + (
        "if not rank: open(os.environ['STAGE'] + '/gate', 'w'); time.sleep(600)\n"
        f"{ranks.WAIT}\nos.write(2, b'a bad rank\\n'); os._exit(1)"
    )
    ranks.write(yard, {"mode": "torch.distributed", "procNum": 1}, then)
    yard.run(code=1)
    found = measured(yard)
    assert found["total"] == {(0, 0): 3, (1, 1): 3}
    assert found["node/first_rank"] == {(0, 0): 0, (1, 1): 1}
    assert yard.trials()[0]["reason"] == "exit code 1: node 1: rank 1 failed: a bad rank"
    yard.assert_nothing_left()


def test_mpi_on_one_machine_with_the_default_settings_and_more_ranks_than_cores(yard, mpirun):
    count = min(os.cpu_count() + 1, 9)
    ranks.write(yard, {"mode": "mpi", "procNum": count}, MPI_SUM)
    yard.run()
    assert measured(yard)["total"] == {(0, rank): count * (count + 1) / 2 for rank in range(count)}


def test_mpi_ranks_have_their_own_hosts_folders_and_variables(yard, sshd, mpirun):
    servers = [sshd(), sshd()]
    ranks.on_hosts(yard, servers)
    ranks.write(yard, MPI | {"env": {"GIVEN": "from $MINE"}}, MPI_SUM)
    yard.run()
    for rank, one in enumerate(sorted(seen(yard), key=lambda one: one["RANK"])):
        node = rank // 2
        assert (one["RANK"], one["LOCAL_RANK"], one["WORLD_SIZE"]) == (str(rank), str(rank % 2), "4")
        assert (one["MINE"], one["GIVEN"], one["NODE_RANK"]) == (f"host-{node}", "from host-0", str(node))
        assert one["cwd"].startswith(str(servers[node].home))
        assert f"/host-{node}" in one["PATH"] and f"/host-{1 - node}" not in one["PATH"]
    found, own = measured(yard), {(rank // 2, rank): rank for rank in range(4)}
    assert found["default"] == found["line"] == found["regex"] == own
    assert (found["total"], found["node/return_code"]) == (dict.fromkeys(own, 10), dict.fromkeys(own, 0))
    assert "[1,3]<stdout>:matched=3" in yard.cli("logs", ID, 0).out
    yard.assert_nothing_left()


def test_torch_meets_under_mpi(yard, sshd, mpirun, torch):
    ranks.on_hosts(yard, [sshd(), sshd()])
    ranks.write(yard, MPI | {"procNum": 1}, ALL_REDUCE + "dist.destroy_process_group()")
    yard.run()
    assert measured(yard)["total"] == {(0, 0): 3, (1, 1): 3}


def test_pair_wise_rounds_go_on_without_a_manager(yard, sshd, mpirun):
    ranks.on_hosts(yard, [sshd(), sshd()] * 2)
    ranks.write(yard, MPI | {"procNum": 1, "pattern": "pair-wise"}, ranks.WAIT)
    manager = yard.start()
    wait_for(lambda: len(seen(yard)) == 4, "the first round")
    manager.kill()
    yard.open()
    wait_for(lambda: len(seen(yard)) == 12, "the last round")
    yard.cli("resume", ID)
    keys = ("SB_MODE_SERIAL_INDEX", "SB_MODE_PARALLEL_INDEX", "RANK")
    order = sorted(seen(yard), key=lambda one: [one[key] for key in keys])
    assert "".join(one["TRIALYARD_NODE"] for one in order) == "031201230231"
    assert [one["SB_MODE_SERIAL_INDEX"] for one in seen(yard)] == list("000011112222")
    assert measured(yard)["node/return_code"] == {(node, node): 0 for node in range(4)}
    for name in ("default", "regex", "default/round-0", "default/round-2", "regex/round-1"):
        assert measured(yard)[name] == {(node, node): node for node in range(4)}
    assert yard.trials()[0]["reason"] is None
    yard.assert_nothing_left()


def test_k_batch_leaves_a_host_idle_and_names_a_failed_rank(yard, sshd, mpirun):
    ranks.on_hosts(yard, [sshd()] * 3)
    launch = MPI | {"procNum": 1, "pattern": {"type": "k-batch", "batch": 2}}
    ranks.write(yard, launch, "os.kill(os.getpid(), 9) if rank else time.sleep(600)")
    yard.run(code=1)
    assert yard.trials()[0]["reason"] == "exit code 137: node 1: rank 1 failed: killed by SIGKILL"
    assert measured(yard)["node/ranks"] == {(0, 0): 1, (1, 1): 1, (2, 2): 0}
    yard.assert_nothing_left()


@pytest.mark.parametrize(
    ("command", "state"), [(["stop", ID], "cancelled"), (["update", ID, "--set", "maxTrialDuration=1s"], "timed_out")]
)
def test_a_stop_or_a_time_limit_ends_the_mpi_ranks_of_every_host(yard, sshd, mpirun, command, state):
    ranks.on_hosts(yard, [sshd(), sshd()])
    ranks.write(yard, MPI, "os.system('setsid sleep 600 &'); time.sleep(600)")
    manager = yard.start()
    wait_for(lambda: len(seen(yard)) == 4, "the ranks")
    yard.cli(*command)
    wait_for(lambda: manager.process.poll() is not None, "the manager to finish")
    assert yard.states() == [state]
    yard.assert_nothing_left()
