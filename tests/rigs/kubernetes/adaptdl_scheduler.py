"""Runs AdaptDL's own controller and allocator (adaptdl-sched) against the cluster in $KUBECONFIG.

Their entry points work only inside a pod, and their cluster expander pulls a public image, so neither is used.
"""

import asyncio
import logging
import os

os.environ.update(ADAPTDL_SUPERVISOR_URL="http://127.0.0.1:18285", ADAPTDL_SCHED_VERSION="0.2.11")

import kubernetes_asyncio
from adaptdl_sched.allocator import AdaptDLAllocator
from adaptdl_sched.controller import AdaptDLController


class EagerAllocator(AdaptDLAllocator):
    """Places each job as it arrives. The original leaves one that may not be pre-empted to its next round of
    optimising, a minute later. There are no such rounds here: a test rescales a job by giving it a new allocation."""

    async def run(self):
        while True:
            async with kubernetes_asyncio.watch.Watch() as watch:
                async for event in watch.stream(self._objs_api.list_namespaced_custom_object, *self._custom_resource):
                    if event["type"] == "ADDED":
                        await self._allocate_one(event)


async def main():
    await kubernetes_asyncio.config.load_kube_config(os.environ["KUBECONFIG"])
    await asyncio.gather(AdaptDLController().run(), EagerAllocator(expander=None).run())


logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
asyncio.run(main())
