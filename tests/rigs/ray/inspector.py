"""Looks at the cluster as its operator would. Each line of stdin is a call, and is answered by a line of JSON."""

import json
import os
import sys

import ray
from ray._private.state import state
from ray.experimental import internal_kv
from ray.util.placement_group import PlacementGroup


@ray.remote(num_cpus=0, resources={"absent": 1})  # it waits, and so costs no process
class Stranger:
    pass


def actors(namespace):
    return sorted(one["name"] for one in ray.util.list_named_actors(True) if one["namespace"] == namespace)


def groups(namespace):
    names = {group["name"] for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"}
    return sorted(name for name in names if state.get_placement_group_by_name(name, namespace))


def records(namespace):
    return sorted(key.decode() for key in internal_kv._internal_kv_list(f"trialyard/{namespace}/"))


def leftovers(namespace):
    return actors(namespace) + groups(namespace) + records(namespace)


def add_stranger(namespace, name):
    Stranger.options(name=name, namespace=namespace, lifetime="detached").remote()


def put(namespace, key, value):
    internal_kv._internal_kv_put(f"trialyard/{namespace}/{key}", value)


def held(namespace, name):
    """The resources that Ray has given an actor."""
    call = ray.get_actor(name, namespace).__ray_call__
    return ray.get(call.remote(lambda _: ray.get_runtime_context().get_assigned_resources()))


def kill(namespace, name):
    ray.kill(ray.get_actor(name, namespace))


def clear(namespace):
    for name in actors(namespace):
        try:
            kill(namespace, name)
        except ValueError:
            continue
    for name in groups(namespace):
        found = state.get_placement_group_by_name(name, namespace)
        group = ray.PlacementGroupID.from_hex(found["placement_group_id"])
        ray.util.remove_placement_group(PlacementGroup(group))


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    ray.init(sys.argv[1], log_to_driver=False, logging_level="error")
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(globals()[name](*arguments)), file=answers, flush=True)
