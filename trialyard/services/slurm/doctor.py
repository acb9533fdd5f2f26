"""What `doctor` finds out on the login node. No job is submitted."""

from collections.abc import Iterator
from typing import Any

from trialyard.errors import explain
from trialyard.services.base import ServiceError
from trialyard.services.slurm import job
from trialyard.services.slurm.cluster import Cluster
from trialyard.spec.sections.slurm import SlurmSection

_NOT_SHARED = ("/tmp/", "/var/tmp/", "/dev/shm/")


def examine(cluster: Cluster, section: SlurmSection, settings: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """(check, level, text)"""
    check = "login"
    try:
        account = cluster.gateway.account
        yield check, "ok", section.host or "this machine"
        for name, level, text in cluster.gateway.commands.call("examine", section.trial_command or "", settings):
            if name != "gpus" and not (name == "command" and section.setup_command):  # these differ in a job
                yield name, level, text
        if account.root.startswith(_NOT_SHARED):
            yield "storage", "warning", f"nodes seldom share {section.working_directory}. If not, set workingDirectory."
        check = "slurm"
        version = cluster.ask("version", "sbatch", "--version", patience_s=0).strip()
        cluster.listing(patience_s=0)
        yield check, "ok", f"{version}, and its controller answers"
        check = "job"
        cluster.ask("check", "sbatch", "--test-only", *job.options(section), "--wrap=true", patience_s=0)
        yield check, "ok", "sbatch accepts it"
    except (OSError, ServiceError) as error:
        yield check, "problem", explain(error)
