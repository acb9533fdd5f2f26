"""A lease is one job. Each of its nodes runs a sync process, whose mailbox is in the folder that the cluster shares."""

import contextlib
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trialyard.errors import InputError, explain
from trialyard.runner import layout
from trialyard.services.base import Channel, Context, Finding, Service, ServiceError, Status, plain_env, secret_env
from trialyard.services.ownership import Stamp, owner
from trialyard.services.slurm import job
from trialyard.services.slurm.cluster import Cluster
from trialyard.services.slurm.doctor import examine
from trialyard.services.slurm.gateway import Gateway
from trialyard.services.slurm.watch import Watch
from trialyard.services.snapshot import Snapshot, take_snapshot
from trialyard.services.ssh.connection import Connection
from trialyard.services.ssh.login import Config, Login
from trialyard.services.storage_channel import StorageChannel, dismiss
from trialyard.spec import command_secrets
from trialyard.spec.leases import Lease, LeaseState, Place
from trialyard.spec.secrets import VARIABLE, secrets_in
from trialyard.spec.sections import Section
from trialyard.spec.sections.slurm import SlurmSection

GRACE_S = 20  # for a trial to save its state when its job is told to end; Slurm allows 30 by default
EXIT_S = 5  # for a job whose runners have left to end by itself, so that Slurm records its own exit code
CANCEL_S = 180

_WHERE = ("host", "port", "user", "workingDirectory")


class Slurm(Service):
    keeps_files = True
    paid = True
    poll_s = 0.5  # of the latest listing
    section: SlurmSection

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self._where = {key: value for key, value in self.section.to_json().items() if key in _WHERE}
        self._own_login = self._login(self._where)
        self._clusters: dict[tuple[Any, ...], Cluster] = {}
        self._watches: dict[Cluster, Watch] = {}
        self._lock = threading.Lock()
        self._snapshot: Snapshot | None = None  # set when trials are to run
        self._uploading = threading.Lock()
        self._has_code: set[Cluster] = set()
        self._told: Mapping[str, Status] = {}
        self._gone: dict[str, str] = {}
        self._interrupted: set[str] = set()
        self._closed = False

    def preflight(self) -> None:
        key = self.section.ssh_key_file
        if key and not self.section.password and not os.path.isfile(key):
            raise InputError(f"There is no sshKeyFile {key} for {self.section.host}. Correct the path.")
        if self.context.spec.shared_storage:
            self.context.notify(f"{self.name}: jobs do not mount sharedStorage. They all share workingDirectory.")
        self.plan(1)

    def plan(self, concurrency: int) -> list[Place]:
        section = self.section
        keys = [Path(file) for file in self._own_login.key_files] if self._own_login else []
        self._snapshot = self._snapshot or take_snapshot(section, self.context, keys)
        request = {
            **self._where,
            "owner": owner(),
            "ttl": section.ttl,
            "reuseMode": section.reuse_mode,
            "sbatch": job.options(section),
            "script": job.script(section).split("\n"),
        }
        count = min(concurrency, section.trial_concurrency or concurrency)
        place = Place("", request, section.nodes, 1, not section.reuse_mode, settings=self._settings())
        return [replace(place, name=f"worker-{n}", start_timeout_s=section.start_timeout) for n in range(count)]

    def acquire(self, lease: Lease) -> None:
        if self._snapshot is None:  # this manager only stops what an earlier one began
            return
        cluster = self._cluster(lease.request)
        try:
            cluster.reach()
            self._send_code(cluster)
            held_back = self._secret_part(cluster)
        except (OSError, ServiceError) as error:
            permanent = isinstance(error, ServiceError) and error.permanent
            raise ServiceError(explain(error), permanent=permanent, untouched=True) from None
        options = lease.filled("sbatch")
        options.append(f"--comment={job.comment(Stamp.now(lease.id, self.section.ttl))}")
        script = "\n".join(lease.filled("script"))
        # The set-up command runs before the job has a Python to receive secrets with. So its own go through Slurm.
        for_setup = secret_env(command_secrets.variables(self.section.setup_command))
        cluster.submit(lease.id, options, script, held_back, for_setup, given_up=lambda: lease.id in self._interrupted)

    def interrupt(self, lease: Lease) -> None:
        self._interrupted.add(lease.id)

    def status(self, leases: Sequence[Lease]) -> Mapping[str, Status]:
        # Channels learn of an end one turn after the manager, which by then knows whose fault it was.
        self._gone |= {lease: status.reason for lease, status in self._told.items() if status.state == "gone"}
        groups = defaultdict(list)
        for lease in leases:
            groups[self._cluster(lease.request)].append(lease)
        told: dict[str, Status] = {}
        for cluster, group in groups.items():
            told |= self._watches[cluster].statuses(group)
        self._told = told
        return told

    def connect(self, lease: Lease, node: int) -> Channel:
        cluster, secrets = self._cluster(lease.request), None
        if self._snapshot and lease.state is LeaseState.ACTIVE:
            self._send_code(cluster)  # it may have changed since an earlier manager submitted the job
            logins = _variables(self.context.spec, skip="env")  # those are none of the trials' business
            secrets = {name: value for name, value in self._secret_part(cluster).items() if name not in logins}
            secrets |= secret_env(self.section.env)

        def gone() -> str | None:
            return "the manager has left" if self._closed else self._gone.get(lease.id)

        return StorageChannel(cluster.gateway.storage, layout.mailbox(lease.id, node), secrets, gone)

    def release(self, lease: Lease) -> None:
        cluster = self._cluster(lease.request)
        storage, mailboxes = cluster.gateway.storage, [layout.mailbox(lease.id, node) for node in range(lease.nodes)]
        storage.remove(job.script_file(lease.id))  # from now on its job can be neither submitted nor started
        cluster.settle(lease.id)
        leaving = dismiss(storage, mailboxes, lambda: self._gone.get(lease.id))
        self._gone.setdefault(lease.id, "it has been released")
        began, pause = time.monotonic(), 0.5
        while jobs := [one for one in cluster.listing().of(lease.id) if not one.over]:
            waited = time.monotonic() - began
            if waited > CANCEL_S:
                raise ServiceError(
                    f"job {jobs[0].id} is still {jobs[0].state} after scancel. Is one of its nodes down?"
                )
            spared = ("COMPLETING", "RUNNING") if leaving and waited < EXIT_S else ("COMPLETING",)
            if ids := [one.id for one in jobs if one.state not in spared]:
                cluster.ask("cancel", "scancel", "--quiet", *ids)
            time.sleep(pause := min(1.5 * pause, 15))
        for name in (*mailboxes, job.folder(lease.id)):
            storage.remove(name)

    def stamped(self) -> Iterator[tuple[Lease, Stamp]]:
        for one in self._cluster(self._where).listing().jobs:
            stamp = job.read_comment(one.comment)
            if stamp and one.name == job.name(stamp.lease) and not one.over:
                yield Lease(stamp.lease, self.name, f"job {one.id}", self._where, state=LeaseState.ACTIVE), stamp

    def renew(self, lease: Lease) -> None:
        cluster = self._cluster(lease.request)
        if number := cluster.id_of(lease.id):
            comment = job.comment(Stamp.now(lease.id, self.section.ttl))
            cluster.ask("renew", "scontrol", "update", f"JobId={number}", f"Comment={comment}")

    def purge(self, lease: Lease) -> None:
        self._cluster(lease.request).gateway.commands.call("purge")

    def checkpoints(self) -> str | None:
        base = self.section.working_directory
        return f"{base}/{self.context.uid}/checkpoint" if base.startswith("/") else "../checkpoint"

    def doctor(self) -> Iterator[Finding]:
        for row in examine(self._cluster(self._where), self.section, self._settings()):
            yield Finding._make((self.name, *row))

    def close(self) -> None:
        self._closed = True
        for cluster in list(self._clusters.values()):
            cluster.gateway.close()

    def _cluster(self, where: Mapping[str, Any]) -> Cluster:
        """Where the lease really is, whatever the section says by now."""
        key, section = tuple(where.get(name) for name in _WHERE), self.section
        with self._lock:
            if key not in self._clusters:
                login = self._login(where)
                connection = Connection(login, self.context.notify) if login else None
                base, uid = where["workingDirectory"], self.context.uid
                setup = None
                with contextlib.suppress(InputError):  # most login nodes can cancel jobs without it
                    setup = command_secrets.revealed(section.setup_command)
                cluster = Cluster(Gateway(connection, base, uid, section.python_path, setup, self.context.secrets))
                self._clusters[key], self._watches[cluster] = cluster, Watch(cluster)
            return self._clusters[key]

    def _login(self, where: Mapping[str, Any]) -> Login | None:
        if "host" not in where:
            return None
        section = self.section
        login = Config(section.ssh_config_file).login(where["host"], where.get("user"), where.get("port"))
        password = section.password if where["host"] == section.host else None  # it is for no other
        return login.with_secrets(section.ssh_key_file, password, section.ssh_passphrase)

    def _send_code(self, cluster: Cluster) -> None:
        with self._uploading:
            if (snapshot := self._snapshot) and cluster not in self._has_code:
                cluster.gateway.commands.use(lambda relay: relay.send_code(snapshot))
                self._has_code.add(cluster)

    def _secret_part(self, cluster: Cluster) -> dict[str, str]:
        values = set(filter(None, secret_env(self.section.env).values()))
        return job.secret_part(cluster.gateway.account.env, _variables(self.context.spec), values)

    def _settings(self) -> dict[str, Any]:
        return {
            "cwd": self._snapshot.name if self._snapshot else ".",
            "env": plain_env(self.section.env),
            "fallbackPath": None if self.section.host else os.path.dirname(sys.executable),
            "gpus": {"count": None},  # Slurm shows a job only its own
            "inContainer": True,  # the job's control group tells when it ran out of memory
            "preemptionGrace": GRACE_S,
        }


def _variables(data: object, skip: str = "") -> set[str]:
    """Those that secrets are read from."""
    return {name for secret in secrets_in(data, skip) for name in VARIABLE.findall(secret.origin)}
