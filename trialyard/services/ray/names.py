"""What a lease's actors are called on the cluster. Their placement group has the job's own name."""

from trialyard.services.ownership import job_name


def actor_name(lease: str, node: int) -> str:
    return f"{job_name(lease)}-{node}"


def actor_names(lease: str, nodes: int) -> list[str]:
    return [actor_name(lease, node) for node in range(nodes)]
