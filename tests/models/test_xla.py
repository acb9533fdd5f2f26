"""The JAX models, on two host devices in this process."""

import functools

import numpy as np
import pytest

from trialyard.models import catalog, shapes

pytestmark = [pytest.mark.stack, pytest.mark.usefixtures("jax")]


def both(name, **given):
    from trialyard.models.pytorch.dlrm import Dlrm
    from trialyard.models.pytorch.resnet import ResNet
    from trialyard.models.xla import networks

    settings = catalog.check(name, {"size": "tiny", **given})
    if name == "dlrm":
        return networks.Dlrm(shapes.dlrm(settings)), Dlrm(shapes.dlrm(settings))
    return networks.ResNet(shapes.resnet(name, settings)), ResNet(shapes.resnet(name, settings))


@pytest.mark.parametrize(
    ("name", "given"), [("resnet50", {}), ("dlrm", {"interaction": "dot"}), ("dlrm", {"interaction": "dcn"})]
)
def test_the_same_weights_give_what_torch_gives(jax, torch, name, given):
    ours, theirs = both(name, **given)
    random = np.random.default_rng(0)
    weights, (inputs, targets) = ours.weights(random), ours.batch(random, 4)
    for array, (key, weight) in zip(jax.tree.leaves(weights), theirs.named_parameters(), strict=True):
        array = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array if "tables" in key else array.T
        assert array.shape == weight.shape
        weight.data = torch.tensor(array)
    tensors = [torch.tensor(a.transpose(0, 3, 1, 2) if a.ndim == 4 else a) for a in jax.tree.leaves(inputs)]
    expected = theirs(*tensors).detach()
    logits = jax.jit(functools.partial(ours.forward, train=True))(weights, inputs)
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    loss = jax.jit(ours.loss)(logits, targets)
    assert float(loss) == pytest.approx(float(theirs.loss(expected, torch.tensor(targets).long())), abs=1e-4)


def test_resnet_trains_on_every_device(jax, run):
    found = run("resnet50 --framework jax --size tiny --batch-size 2 --image-size 16 --precision bf16 --steps 7")
    assert found["throughput"] == pytest.approx(2000 * jax.device_count() / found["step_time_ms"])
    assert found["loss"] < 2  # from 2.3


def test_inference(run):
    found = run("dlrm --framework jax --size tiny --interaction dcn --action inference --precision fp16 --steps 2")
    assert found["info/framework"].startswith("jax")
    assert found["tflops"] > 0
    assert "loss" not in found


def test_fp8_is_skipped_and_a_missing_gpu_fails(run):
    assert "no fp8" in run("dlrm --framework jax --precision fp8")["skipped"]
    assert "asked for cuda, but found" in run("dlrm --framework jax --device cuda", code=1)
