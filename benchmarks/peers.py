"""Other tuners, each running the trial script of dispatch.py. Each is set up to be as fast as we could make it.

    python benchmarks/peers.py optuna-journal|optuna-sqlite|ray|nni FOLDER TRIALS CONCURRENCY COMMAND...

The command gets one more argument, the parameter. Ray and NNI open ports and ask other hosts, so they are to run
under tests/rigs/isolated.sh. For NNI, the Python must be one that has it.
"""

import functools
import json
import os
import shlex
import socket
import subprocess
import sys
import time


def evaluate(command: list[str], x: float) -> float:
    printed = subprocess.run([*command, repr(x)], stdout=subprocess.PIPE, check=True).stdout
    return float(json.loads(printed.partition(b":")[2])["default"])


def with_optuna(journal: bool, folder: str, trials: int, concurrency: int, command: list[str]) -> int:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = JournalStorage(JournalFileBackend(f"{folder}/journal")) if journal else f"sqlite:///{folder}/study.db"
    study = optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler())
    study.optimize(lambda trial: evaluate(command, trial.suggest_float("x", 0, 1)), trials, n_jobs=concurrency)
    return sum(trial.value == trial.params["x"] ** 2 for trial in study.get_trials(deepcopy=False))


def with_ray(folder: str, trials: int, concurrency: int, command: list[str]) -> int:
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")
    import ray
    from ray import tune

    ray.init(num_cpus=concurrency, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=f"{folder}/r")
    results = tune.Tuner(
        lambda config: {"value": evaluate(command, config["x"])},
        param_space={"x": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(num_samples=trials, max_concurrent_trials=concurrency, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=folder, verbose=0),
    ).fit()
    return sum(result.metrics["value"] == result.config["x"] ** 2 for result in results)


def with_nni(folder: str, trials: int, concurrency: int, command: list[str]) -> int:
    """In its favour, the script is given the trial's number and its result is not read: both take `import nni`."""
    os.environ.update(HOME=folder, NNI_CONFIG_DIR=f"{folder}/config", NO_PROXY="*", no_proxy="*")
    from nni.experiment import Experiment

    experiment = Experiment("local")
    config = experiment.config
    config.trial_command, config.trial_code_directory = f"{shlex.join(command)} $NNI_TRIAL_SEQ_ID", folder
    config.search_space = {"x": {"_type": "uniform", "_value": [0, 1]}}
    config.tuner.name, config.max_trial_number, config.trial_concurrency = "Random", trials, concurrency
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    experiment.start(port)
    try:
        while experiment.get_status() not in ("DONE", "ERROR", "STOPPED"):  # its own `run` looks every ten seconds
            time.sleep(0.25)
        return sum(job.status == "SUCCEEDED" for job in experiment.list_trial_jobs())
    finally:
        experiment.stop()


PEERS = {
    "optuna-journal": functools.partial(with_optuna, True),
    "optuna-sqlite": functools.partial(with_optuna, False),
    "ray": with_ray,
    "nni": with_nni,
}

if __name__ == "__main__":
    name, folder, trials, concurrency, *command = sys.argv[1:]
    if (right := PEERS[name](folder, int(trials), int(concurrency), command)) != int(trials):
        sys.exit(f"{name}: only {right} of {trials} trials have their result")
