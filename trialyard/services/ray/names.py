"""What a lease's parts are called on the cluster."""


def group_name(lease: str) -> str:
    return f"trialyard-{lease}"


def actor_name(lease: str, node: int) -> str:
    return f"{group_name(lease)}-{node}"


def actor_names(lease: str, nodes: int) -> list[str]:
    return [actor_name(lease, node) for node in range(nodes)]
