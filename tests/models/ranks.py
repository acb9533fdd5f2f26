"""What each of torchrun's ranks checks for test_distributed.py. They share a start, which is most of the cost."""

import json
import os

import torch
from torch.nn.modules.module import register_module_forward_hook

from trialyard.models import catalog
from trialyard.models.devices import Wanted
from trialyard.models.measure import measure
from trialyard.models.pytorch import micro
from trialyard.models.pytorch.runtime import Runtime
from trialyard.models.world import World

world = World.of(os.environ)
runtime = Runtime(Wanted("cpu", number=2), world)
assert runtime.gather([world.rank]) == [[0], [1]]

torch.manual_seed(0)
left, right = torch.randn(6, 8), torch.randn(8, 5)
for mode, parts in {
    "all-reduce": (left.chunk(2, 1)[world.rank], right.chunk(2)[world.rank]),
    "all-gather": (left.chunk(2)[world.rank], right),
}.items():
    torch.testing.assert_close(micro.sharded_product(*parts, mode, 2, False)(), left @ right)

last = {}
register_module_forward_hook(lambda module, inputs, _: last.update({type(module).__name__: (module, inputs)}))
results = {}
for label, (name, network, given) in {
    "resnet": ("resnet50", "ResNet", {}),
    "dlrm": ("dlrm", "Dlrm", {"duration": 1e-9 if world.rank else 1e9}),
    "mixtral": ("mixtral", "Decoder", {"seq_len": 1, "batch_size": 1}),  # which leaves experts without a token
    "fsdp": ("llama", "FSDPDecoder", {"parallel": "fsdp", "precision": "fp16", "activations": "recompute"}),
}.items():
    settings = catalog.check(name, {"size": "tiny", "batch_size": 2, "warmup": 1, "steps": 3, **given})
    results[label] = measure(runtime, runtime.workload(name, settings), settings)
    module, inputs = last[network]
    if label == "fsdp":
        assert all(2 * weight.to_local().numel() == weight.numel() for weight in module.parameters())
    else:
        weights = torch.cat([weight.detach().flatten() for weight in module.parameters()])
        (ours, our_data), (theirs, their_data) = runtime.gather([float(weights.norm()), float(inputs[0].sum())])
        assert ours == theirs
        assert our_data != their_data
if runtime.reports:
    print(json.dumps(results))
runtime.close()
