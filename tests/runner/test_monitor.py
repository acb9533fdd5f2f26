"""The monitor, with the stand-in for nvidia-smi."""

import os

from tests.rigs.gpus import Gpus
from tests.runner.ranks import measured
from tests.yard import wait_for
from trialyard.runner.metrics import monitor


def test_it_samples_each_gpu_until_the_trial_ends(yard, monkeypatch):
    gpus = Gpus(yard.root / "gpus", 2).put_on_path(monkeypatch)
    gpus.set_health(1, power="[N/A]")
    yard.write(["wait"], monitor={"sampleInterval": "200ms"})
    manager = yard.start()
    yard.wait_starts(1)
    wait_for(lambda: measured(yard)["monitor/gpu_temperature:0"] == {(0, 0): 40}, "a sample")
    gpus.set_health(0, temperature=63, limit=320, corrected=4, remapped=1)
    wait_for(lambda: measured(yard)["monitor/gpu_remap_high:0"] == {(0, 0): 1}, "a later sample")
    wait_for(lambda: measured(yard)["monitor/gpu_temperature:0"] == {(0, 0): 63}, "a later sample")
    yard.open()
    manager.finish()
    last = {name.removeprefix("monitor/"): values[0, 0] for name, values in measured(yard).items()}
    expected = {
        "gpu_temperature:1": 40,
        "gpu_power:0": 61.5,
        "gpu_power_limit:0": 320,
        "gpu_corrected_ecc:0": 4,
        "gpu_uncorrected_ecc:0": 0,
        "gpu_mem_total:1": 16000,
        "gpu_remap_correctable_error:0": 1,
        "gpu_remap_max:0": 639,
        "gpu_remap_max:1": 640,
    }
    assert {name: last[name] for name in expected} == expected
    assert "gpu_power:1" not in last
    yard.assert_nothing_left()


def test_an_nvidia_smi_that_hangs_holds_up_nothing(yard, monkeypatch):
    Gpus(yard.root / "gpus", 1).put_on_path(monkeypatch).script('touch "$STAGE/gate"; exec sleep 600')
    yard.write(["wait"], monitor=True)
    yard.run()
    assert measured(yard)["monitor/mem_total"][0, 0] > 0
    yard.assert_nothing_left()


def test_a_node_without_nvidia_smi_has_no_gpu_figures_and_no_complaint(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TRIALYARD_REPORTS", str(tmp_path / "reports"))
    assert monitor._Gpus().sample() == {}
    assert os.listdir(tmp_path) == []


def test_cpu_network_and_memory_figures():
    network = "Inter-|   Receive\n face |bytes\n    lo: 5 0 0 0 0 0 0 0 5 0\n  eth0:{} 0 0 0 0 0 0 0 {} 0\n"
    before = monitor.counters("cpu  100 0 100 700 100 0 0 0 50 0\ncpu0 1\n", network.format(1000, 50), 10.0)
    after = monitor.counters("cpu  150 0 125 720 105 0 0 0 90 0\ncpu0 1\n", network.format(3000, 50), 12.0)
    assert monitor.rates(before, after) == {"cpu_usage": 75, "eth0_receive_bw": 1000, "eth0_transmit_bw": 0}
    meminfo = "MemTotal:    4096 kB\nMemFree:   512 kB\nMemAvailable:   1024 kB\n"
    assert monitor.memory_values(meminfo) == {"mem_used": 3, "mem_total": 4}
