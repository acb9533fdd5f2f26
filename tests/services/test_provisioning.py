"""No lease is leaked, wherever the manager dies. And what expires is found without the experiment's folder."""

import shutil
import signal

import pytest
import yaml

from tests.rigs.kubernetes.operators import JOB
from tests.rigs.platforms import PLATFORMS
from tests.yard import ID, WAIT_S, alive, wait_for
from trialyard.services import ownership
from trialyard.store.reader import Reader

# Before and after `acquire` and `release`. A platform's rig names the steps within them.
STEPS = {"resume": ["acquired", "releasing"], "cleanup": ["requested", "acquired", "released"]}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("recovery", STEPS)
def test_a_manager_killed_at_any_step_leaves_nothing(yard, service, recovery):
    yard.write([""])
    for step in [*service.STEPS, STEPS[recovery][0]] if service and service.STEPS else STEPS[recovery]:
        name = f"at-{len(list(yard.home.glob('at-*')))}"
        dying = yard.start_dying(step, "run", "exp.yml", "--id", name)
        assert dying.process.wait(WAIT_S) == -signal.SIGKILL, f"it never came to '{step}': {dying.text}"
        yard.cli(recovery, name)
        if recovery == "resume":
            assert [(t["state"], t["value"], t["attempts"]) for t in yard.trials(name)] == [("succeeded", 1, 1)], step
        with Reader(yard.home / name) as store:
            assert (store.leases(), yard.leftovers(), yard.survivors(), yard.runners()) == ([], [], [], []), step


class Cluster:
    """As much of a platform's rig as a sweep needs."""

    def __init__(self, namespace, name):
        self._namespace, self._section = namespace, namespace.service(name)
        self.leftovers = namespace.leftovers

    def service(self, **keys):
        return self._section | keys

    def add_stranger(self):
        """A copy of our job under another name, which starts no pod."""
        (job,) = self._namespace.all(JOB)
        spec = {"suspend": True, "template": {"spec": job["spec"]["template"]["spec"]}}
        metadata = {"name": "a-copy", "labels": job["metadata"]["labels"]}
        self._namespace.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
        return f"{JOB}/a-copy"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("kubernetes", marks=pytest.mark.pods),
        *(pytest.param(name, marks=pytest.mark.platform) for name in PLATFORMS),
    ],
)
def test_what_is_abandoned_expires_and_nothing_else_is_touched(yard, request, name, monkeypatch):
    fixture = request.getfixturevalue
    platform = fixture("rig")(name) if name in PLATFORMS else Cluster(fixture("namespace"), name)
    yard.service = platform.service(ttl=8)
    yard.write(["hang"])
    yard.file("services.yml", yaml.safe_dump({name: {"trainingService": platform.service()}}))
    sweep = ("cleanup", "--service", name, "--services", "services.yml", "--expired")
    run = yard.start()
    pid = yard.wait_starts(1)[0]["pid"]
    (lease,) = yard.leases()
    stranger = platform.add_stranger()

    seen, left_s = set(), ownership.Stamp.left_s.fget

    def noting(stamp):
        seen.update([stamp.since] if stamp.lease == lease.id else [])
        return left_s(stamp)

    monkeypatch.setattr(ownership.Stamp, "left_s", property(noting))
    wait_for(lambda: lease.id in yard.cli(*sweep, "--dry-run").out and len(seen) > 1, "the stamp to be renewed")
    run.kill()
    shutil.rmtree(yard.home / ID)

    def fate():
        return next(line for line in yard.cli(*sweep, "--dry-run").out.splitlines() if lease.id in line)

    wait_for(lambda: fate().rstrip().endswith("expired"), "the lease to expire")
    assert ownership.owner() in fate()
    assert alive(pid)
    with monkeypatch.context() as earlier:
        earlier.setattr(ownership.Stamp, "left_s", 60)
        assert "kept: expires in" in yard.cli(*sweep).out
        assert alive(pid)
    wait_for(lambda: "Leases released: 1." in yard.cli(*sweep).err, "the sweep")  # a last renewal may land late
    assert (yard.leftovers(), yard.survivors(), yard.runners()) == ([stranger], [], [])


def test_a_sweep_needs_both_flags(yard):
    for flags in (["--expired"], ["--service", "local"], ["--dry-run"], [ID, "--service", "local", "--expired"]):
        assert "--service NAME together with --expired" in yard.cli("cleanup", *flags, code=2).err
    assert "do not expire" in yard.cli("cleanup", "--service", "local", "--expired").err
