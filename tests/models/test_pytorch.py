"""The PyTorch models, in this process."""

import json
import math
import random
from pathlib import Path

import pytest
import yaml

from trialyard.models import catalog
from trialyard.models.devices import Wanted
from trialyard.models.errors import Refused, Skipped
from trialyard.models.world import World

pytestmark = [pytest.mark.stack, pytest.mark.usefixtures("torch")]

EXPERIMENTS = Path(__file__).parents[2] / "experiments/models"
NETWORKS = ["resnet50", "dlrm --interaction dot", "dlrm --interaction dcn", "llama", "mixtral"]


def outline(name, **given):
    from trialyard.models.pytorch import training

    return training.outline(name, catalog.check(name, given))


def built(name, **given):
    import torch

    torch.manual_seed(0)
    shape = (network := outline(name, size="tiny", **given)).shape
    return type(network)(shape, *(["activations" in given] if hasattr(shape, "heads") else []))


@pytest.mark.parametrize(
    ("name", "size", "published"),
    [
        ("resnet50", "full", 25_557_032),
        ("resnet101", "full", 44_549_160),
        ("llama", "8b", 8_030_261_248),
        ("llama", "70b", 70_553_706_496),
        ("llama", "405b", 405_853_388_800),
        ("mixtral", "8x7b", 46_702_792_704),
    ],
)
def test_parameter_counts(name, size, published):
    assert sum(weight.numel() for weight in outline(name, size=size).parameters()) == published


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("resnet50", {"image_size": 75}),
        ("dlrm", {"interaction": "dot"}),
        ("dlrm", {"interaction": "dcn"}),
        ("llama", {}),
        ("mixtral", {}),
    ],
)
def test_operation_counts_are_those_of_torchs_counter(torch, name, given):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    network = built(name, **given)
    shape, (*inputs, targets) = network.shape, network.batch(2)
    masked = 2 * shape.layers * shape.seq_len**2 * shape.dim if hasattr(shape, "heads") else 0  # it counts those too
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        loss = network.loss(network(*inputs), targets)
        assert counter.get_total_flops() == 2 * (shape.flops(train=False) + masked)
        loss.backward()
        assert counter.get_total_flops() == 2 * (shape.flops(train=True) + 3 * masked)


def test_resnets_have_their_published_multiply_adds():
    assert [round(outline(name).shape.flops(False) / 2e9, 2) for name in ("resnet50", "resnet101")] == [4.09, 7.8]


@pytest.mark.parametrize("model", NETWORKS)
def test_training_learns_alike_in_every_precision(run, model):
    pace = "--warmup 12 --lr 0.05" if "dlrm" in model else "--warmup 4 --lr 0.01"
    line = f"{model} --size tiny --batch-size 4 --steps 4 {pace}"
    exact = run(line)["loss"]
    assert exact < 0.98 * run(f"{line} --lr 0")["loss"]
    for precision in ("fp16", "bf16"):
        loss = run(f"{line} --precision {precision}")["loss"]
        assert loss != exact
        assert loss == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("model", NETWORKS)
def test_inference(run, model, precision):
    flags = "--size tiny --batch-size 2 --warmup 1 --steps 2 --action inference --peak-tflops 4"
    found = run(f"{model} {flags} --precision {precision}")
    assert found["throughput"] == pytest.approx(2000 / found["step_time_ms"])
    assert found["mfu"] == found["tflops"] / 4
    assert found.get("tokens_per_s", 0) == pytest.approx(32 * found["throughput"] * (model in ("llama", "mixtral")))
    assert "loss" not in found


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_a_decoder_sees_no_later_token(torch, name):
    network = built(name)
    text, _ = network.batch(1)
    changed = torch.cat([text[:, :20], text[:, 20:].flip(1)], 1)
    torch.testing.assert_close(network(text)[:, :20], network(changed)[:, :20])
    assert not torch.allclose(network(text)[:, 20:], network(changed)[:, 20:])


def test_each_token_gets_its_two_best_experts(torch):
    mixture, x = built("mixtral").layers[0].mlp, torch.randn(1, 5, 64)
    for token, mixed in zip(x[0], mixture(x)[0], strict=True):
        scores, chosen = mixture.router(token).topk(2)
        expected = sum(share * mixture.experts[n](token) for share, n in zip(scores.softmax(0), chosen, strict=True))
        torch.testing.assert_close(mixed, expected)


def test_recomputing_changes_no_result(run):
    line = "mixtral --size tiny --warmup 1 --steps 2"
    assert run(f"{line} --activations recompute")["loss"] == pytest.approx(run(line)["loss"])


def test_fp8_is_skipped_on_a_cpu(run):
    found = run("llama --size tiny --precision fp8")
    assert "compute capability 8.9" in found["skipped"]
    assert "step_time_ms" not in found


@pytest.mark.parametrize(
    ("line", "code", "error"),
    [
        ("kernel-launch --devices 2", 1, "asked for 2 devices, but found 1"),
        ("kernel-launch --accelerator B200", 1, "asked for b200, but found"),
        ("resnet50 --batch-size 1 --image-size 32", 2, "image_size above 32"),
        ("dlrm --rows 1e10", 1, "GiB per rank"),
        ("dlrm --size tiny --batch-size 4 --lr 1e30 --steps 4", 1, "diverged"),
    ],
)
def test_failures(run, line, code, error):
    assert error in run(line, code)


def test_fp8_layers_and_their_gradients_are_near_the_exact_ones(torch):
    from trialyard.models.pytorch import fp8

    torch.manual_seed(0)
    for layer, x in [
        (torch.nn.Linear(32, 48), torch.randn(3, 7, 32)),
        (torch.nn.Conv2d(16, 32, 1, 2, bias=False), torch.randn(2, 16, 5, 5)),
    ]:
        results, pull = [], torch.randn_like(layer(x.requires_grad_()))
        for _ in ("exact", "fp8"):
            y = layer(x)
            results.append([y, *torch.autograd.grad((y * pull).sum(), [x, layer.weight])])
            fp8.convert(layer)
        for exact, rough in zip(*results, strict=True):
            assert 0.01 < (rough - exact).norm() / exact.norm() < 0.1


@pytest.mark.parametrize("rows", [0, 5, 32])
def test_fp8_products_have_the_layout_that_cuda_needs(torch, rows):
    """On the meta device torch applies CUDA's rules."""
    from trialyard.models.pytorch import fp8

    x, weight = (torch.empty(n, 32, device="meta", requires_grad=True) for n in (rows, 48))
    fp8.linear(x, weight).sum().backward()
    assert (x.grad.shape, weight.grad.shape) == (x.shape, weight.shape)
    with pytest.raises(RuntimeError, match="divisible by 16"):
        fp8.linear(x, weight[:40])


@pytest.mark.parametrize("name", ["resnet50", "dlrm", "mixtral"])
def test_an_fp8_step_emulated_on_the_cpu(torch, name):
    from trialyard.models.pytorch import training

    losses = []
    for precision in ("bf16", "fp8"):
        settings = catalog.check(name, {"size": "tiny", "batch_size": 2, "precision": precision})
        work = training.workload(name, settings, torch.device("cpu"), World())
        losses.append([float(work.step(index)) for index in range(2)])
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.1)


def test_on_cuda_a_rank_takes_its_gpu_waits_for_it_and_skips_what_it_lacks(torch, monkeypatch):
    from trialyard.models.pytorch.runtime import Runtime

    calls = []
    for name, function in {
        "is_available": lambda: True,
        "device_count": lambda: 4,
        "get_device_name": lambda device: "Tesla T4",
        "get_device_capability": lambda device: (7, 5),
        "set_device": calls.append,
        "synchronize": calls.append,
    }.items():
        monkeypatch.setattr(torch.cuda, name, function)
    runtime = Runtime(Wanted("cuda", "t4"), World(local_rank=2))
    runtime.wait(None)
    assert calls == [torch.device("cuda", 2)] * 2
    assert not torch.backends.cudnn.allow_tf32
    for precision in ("bf16", "fp8"):
        with pytest.raises(Skipped, match=r"Tesla T4 has 7\.5"):
            runtime.workload("llama", catalog.check("llama", {"precision": precision}))
    with pytest.raises(Refused, match="8 ranks on this node need a GPU each, but it has 4"):
        Runtime(Wanted(), World(0, 8, 0, 8))


@pytest.mark.parametrize("name", catalog.MODELS)
def test_each_models_experiment_reports_its_objective(yard, run, monkeypatch, name):
    file = EXPERIMENTS / f"{name}.yml"
    yard.cli("validate", file, "--service", "local")
    experiment = yaml.safe_load(file.read_text())
    space = yaml.safe_load((EXPERIMENTS / experiment["searchSpaceFile"]).read_text())
    for key, values in space.items():
        for value in values["_value"]:
            catalog.check(name, {key: value})
    params = {key: random.Random(0).choice(values["_value"]) for key, values in space.items()}
    monkeypatch.setenv("TRIALYARD_PARAMS", json.dumps(params | {"warmup": 1, "steps": 2}))
    found = run(experiment["trialCommand"].removeprefix("python -m trialyard.models"))
    assert 0 < found[experiment["objective"]["metric"]] < math.inf
