"""SuperBench's suite files on the built-in models, and its host lists."""

import json

import pytest

FILE = """\
version: v0.12
superbench:
  enable:
  env: {NCCL_DEBUG: WARN}
  monitor: {enable: true, sample_duration: 1, sample_interval: 10}
  var:
    each: &each
      modes:
        - {name: local, proc_num: 2, prefix: 'GPU={proc_rank}', parallel: no}
    ddp: &ddp
      modes:
        - {name: torch.distributed, proc_num: 4, node_num: 1, parallel: yes}
      frameworks: [pytorch]
    common: &common {num_warmup: 0, num_steps: 8, pin_memory: yes, precision: [float32, fp8_hybrid, float64]}
  benchmarks:
    nccl-bw:ring:
      <<: *each
      parameters: {ngpus: 8}
    kernel-launch:
      <<: *each
      timeout: 5
      parameters: {num_steps: 2500, run_count: 3}
    disk-benchmark: {<<: *each, enable: false}
    sharding-matmul:
      <<: *ddp
      parameters: {n: 64, m: 32}
    model-benchmarks:cnn:
      <<: *ddp
      models: [resnet50, resnet152, llama2-7b]
      parameters: {<<: *common, batch_size: 2}
  built_in_models: true
"""
RESNET = "model-benchmarks:cnn/pytorch-resnet50"
CNN = "superbench.benchmarks.model-benchmarks:cnn"


@pytest.fixture
def planned(yard):
    yard.file("sb.yaml", FILE)
    return lambda *flags: {item["id"]: item for item in yard.json("suite", "plan", "sb.yaml", "--json", *flags)}


def test_entries_become_built_in_models_or_are_skipped_by_name(planned):
    runs = planned()
    assert [(name, run["skip"]) for name, run in runs.items()] == [
        ("nccl-bw:ring", "Trialyard has no benchmark nccl-bw"),
        ("kernel-launch", None),
        ("sharding-matmul/allreduce", None),
        ("sharding-matmul/allgather", None),
        (f"{RESNET}/fp32_train", None),
        (f"{RESNET}/fp8_hybrid_train", None),
        (f"{RESNET}/float64_train", "Trialyard has no precision float64"),
        ("model-benchmarks:cnn/pytorch-resnet152", "Trialyard has no model resnet152"),
        ("model-benchmarks:cnn/pytorch-llama2-7b", "Trialyard has no model llama2-7b"),
    ]
    launch = runs["kernel-launch"]
    assert (launch["timeLimit"], launch["repeats"], launch["env"]) == (60, 3, {"NCCL_DEBUG": "WARN"})
    assert launch["commands"][1] == (
        "PROC_RANK=1 GPU=1 python -m trialyard.models kernel-launch --launches 1000 --steps 3 --warmup 1"
    )
    assert runs["sharding-matmul/allgather"]["command"].endswith("--mode all-gather --m 64 --n 32")
    resnet = runs[f"{RESNET}/fp8_hybrid_train"]
    assert resnet["entry"] == "model-benchmarks:cnn"
    assert resnet["commands"][0].startswith("torchrun --no_python --nproc_per_node=4 ")
    assert resnet["command"].endswith("resnet50 --warmup 1 --steps 8 --batch_size 2 --precision fp8 --action train")


def test_set_takes_its_keys_and_ours(planned):
    assert list(planned("--set", "superbench.enable=[disk-benchmark,kernel-launch]")) == [
        "kernel-launch",
        "disk-benchmark",
    ]
    run = planned("--set", f"{CNN}.parameters.size=tiny", "--set", "retries=2")[f"{RESNET}/fp32_train"]
    assert (run["params"]["size"], run["retries"]) == ("tiny", 2)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("parameters.num_classes=10", "cannot take this num_classes"),
        ("frameworks=[onnxruntime]", "not on the framework onnxruntime"),
        ("modes=[]", "it has no modes"),
        ("modes=[{name: slurm}]", "no launch mode slurm"),
        ("modes=[{name: mpi, pattern: {type: topo-aware}}]", "topo-aware"),
    ],
)
def test_no_other_workload_is_run_instead(planned, setting, reason):
    runs = list(planned("--set", f"{CNN}.{setting}", "--only", "model-benchmarks:cnn").values())
    assert reason in runs[0]["skip"]
    assert all(run["skip"] for run in runs)


def test_modes_run_in_turn_on_all_the_hosts(planned):
    modes = "[{name: mpi, proc_num: 2, env: {A: 1, B: }, pattern: {type: pair-wise, mpi_pattern: true}}, {name: local}]"
    runs = planned("-l", "b,a", "--set", f"{CNN}.modes={modes}")
    first, second = (runs[f"{RESNET}/fp32_train/mode{number}"] for number in (1, 2))
    assert [machine["host"] for machine in first["trainingService"]["machineList"]] == ["a", "b"]
    assert "-host $NODE_0:2,$NODE_1:2" in first["commands"][0]
    assert "-x A=1 -x B " in first["commands"][0]
    assert second["commands"][0].startswith("PROC_RANK=0 python")


def test_a_run_names_what_it_skipped(yard, planned, states):
    yard.cli("suite", "run", "sb.yaml", "-l", "localhost", "--only", "nccl-bw:ring", "--id", "exp", code=1)
    assert states() == {"nccl-bw:ring": "skipped"}


@pytest.mark.stack
def test_a_run_gives_each_ranks_figures(yard, planned, states):
    pytest.importorskip("torch")
    quick = "superbench.benchmarks.kernel-launch"
    settings = [f"{quick}.parameters.run_count=1", f"{quick}.timeout=600", "enable=[kernel-launch, nccl-bw:ring]"]
    yard.cli("suite", "run", "sb.yaml", "--id", "exp", *(f"--set={setting}" for setting in settings))
    assert states() == {"nccl-bw:ring": "skipped", "kernel-launch": "succeeded"}
    node = json.loads((yard.folder / "results-summary.jsonl").read_text())
    assert node["kernel-launch/return_code:1"] == 0
    assert node["kernel-launch/launch_us:1"] > 0


INI = """\
# a rack
[gpu]
n[09:10]:2200
10.1.0.[4:5] ansible_user="own user"  # a comment

[rack:children]
gpu
[rack:vars]
Ansible_User = rack  # not root
[all]
head ansible_host=10.0.0.1 ansible_ssh_private_key_file=keys/id
[all:vars]
ansible_user=all
ansible_password='hunter2 hunter2'
"""
YAML = """\
all:
  vars: {ansible_user: all, ansible_password: hunter2 hunter2}
  hosts:
    head: {ansible_host: 10.0.0.1, ansible_ssh_private_key_file: keys/id}
  children:
    rack:
      vars: {ansible_user: rack}
      children:
        gpu:
          hosts:
            n[09:10]: {ansible_port: 2200}
            10.1.0.[4:5]: {ansible_user: own user}
"""


@pytest.mark.parametrize("text", [INI, YAML, "\ufeff" + INI.replace("\n", "\r\n")], ids=["ini", "yaml", "windows"])
def test_an_inventory(yard, planned, text):
    yard.file("hosts", text)
    run = planned("-f", "hosts")["kernel-launch"]
    machines = run["trainingService"]["machineList"]
    assert [(machine["host"], machine["user"], machine.get("port")) for machine in machines] == [
        ("10.1.0.4", "own user", None),
        ("10.1.0.5", "own user", None),
        ("10.0.0.1", "all", None),
        ("n09", "rack", 2200),
        ("n10", "rack", 2200),
    ]
    assert machines[2]["sshKeyFile"] == str(yard.project / "keys" / "id")
    assert run["nodes"] == 5
    assert machines[0]["password"]
    assert "hunter2" not in json.dumps(run)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[all]\nn[7:4]", "hosts:2: the range [7:4] must go upwards"),
        ("n[0:999][0:999]", "at most 10,000 hosts"),
        ("[all\nn1", "hosts:1: expected a host's name"),
        ("n1 ansible_password=my hunter2", "hosts:1: expected variables as NAME=VALUE"),
        ("n1 ansible_port=x", "hosts:1"),
        ("n1 ansible_connection=docker", "reached by ssh"),
        ("n1 ansible_ssh_common_args='-J gate'", "ProxyJump"),
        ("n1\n[a:children]\nb\n[b:children]\na", "hold each other"),
        ("[all]\n", "there is no host"),
    ],
)
def test_a_bad_inventory(yard, planned, text, message):
    yard.file("hosts", text)
    error = yard.cli("suite", "plan", "sb.yaml", "-f", "hosts", code=2).err
    assert message in error
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size: 2", "batch_size: many", f"sb.yaml:30: {CNN}.parameters.batch_size"),
        ("timeout: 5", "timeuot: 5", "Did you mean"),
        ("  enable:\n", "  enable: [kernel]\n", "sb.yaml:3: superbench.enable"),
        ("  enable:\n", "  rules: {a: {}}\n", "this is a rule file"),
    ],
)
def test_errors_name_its_own_lines(yard, old, new, message):
    yard.file("sb.yaml", FILE.replace(old, new))
    assert message in yard.cli("suite", "plan", "sb.yaml", code=2).err
