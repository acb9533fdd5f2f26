"""Experiment files in NNI's two formats: one full file for each platform, and many small changes to each."""

import copy
import re

import yaml

SPACE = {"x": {"_type": "uniform", "_value": [0, 1]}}
FILES = {
    "space.json": '{"x": {"_type": "uniform", "_value": [0, 1]}}',
    "key": "",
    "job.yml": "protocolVersion: 2\n",
    "code/mine.py": """
from nni.assessor import Assessor
from nni.tuner import Tuner

class Mine(Tuner):
    def __init__(self, optimize_mode="maximize", depth=1): pass
    def update_search_space(self, space): pass
    def generate_parameters(self, parameter_id, **more): return {}
    def receive_trial_result(self, *given, **more): pass

class Judge(Assessor):
    def assess_trial(self, trial_job_id, history): return True
""",
    "code/advice.py": "from nni.runtime.msg_dispatcher_base import MsgDispatcherBase as Base\nclass Advice(Base): ...",
}

V2 = {"searchSpace": SPACE, "trialCommand": "run", "trialConcurrency": 2, "tuner": {"name": "TPE"}}
V2 |= {"trainingService": {"platform": "local"}}
V1 = {"authorName": "a", "experimentName": "e", "useAnnotation": False, "searchSpacePath": "space.json"}
V1 |= {"trialConcurrency": 2, "tuner": {"builtinTunerName": "TPE"}, "trainingServicePlatform": "local"}
V1 |= {"trial": {"command": "run", "codeDir": "."}}

_SIZE = "gpuNum: 1, cpuNum: 2, memoryMB: 512, image: img"
_SIZE2 = "gpuNumber: 1, cpuNumber: 2, memorySize: 1gb, dockerImage: img"
_NFS = "storageType: NFS, nfsServer: s, exportedDirectory: /e"
_MOUNT = "localMountPoint: code, remoteMountPoint: /m, localMounted: usermount"
_AML = "subscriptionId: s, resourceGroup: g, workspaceName: w, computeTarget: c"

# Each is laid over V2 or V1, and each of its keys is then changed in turn.
FULL_V2 = {
    "top": """
        experimentName: e
        experimentType: hpo
        searchSpaceFile: space.json
        trialCommand: run
        trialCodeDirectory: code
        trialConcurrency: 2
        trialGpuNumber: 0
        maxExperimentDuration: 1h
        maxTrialNumber: 5
        maxTrialDuration: 60
        nniManagerIp: 127.0.0.1
        useAnnotation: false
        debug: true
        logLevel: trace
        experimentWorkingDirectory: work
        tunerGpuIndices: [0]
        tuner: {name: TPE, classArgs: {}}
        assessor: {name: Medianstop, classArgs: {}}""",
    "custom": "tuner: {className: mine.Mine, codeDirectory: code, classArgs: {depth: 2}}",
    "local": """
        trainingService: {platform: local, trialCommand: own, trialCodeDirectory: code, trialGpuNumber: 1,
          nniManagerIp: 127.0.0.1, debug: true, useActiveGpu: true, maxTrialNumberPerGpu: 2, gpuIndices: [0, 1],
          reuseMode: true}""",
    "remote": """
        trainingService:
          {platform: remote, reuseMode: true, trialGpuNumber: 1, machineList: [{host: h, port: 2222, user: u,
            password: p, sshKeyFile: key, sshPassphrase: q, useActiveGpu: true, maxTrialNumberPerGpu: 2,
            gpuIndices: [0, 1], pythonPath: /opt/bin}]}""",
    "openpai": """
        trainingService: {platform: openpai, host: h, username: u, token: t, trialCpuNumber: 2, trialGpuNumber: 0,
          trialMemorySize: 1gb, storageConfigName: s, dockerImage: img, virtualCluster: v, reuseMode: true,
          localStorageMountPoint: code, containerStorageMountPoint: /m, openpaiConfigFile: job.yml}""",
    "aml": f"trainingService: {{platform: aml, {_AML}, dockerImage: img, maxTrialNumberPerGpu: 2}}",
    "kubeflow": f"""
        trainingService: {{platform: kubeflow, operator: tf-operator, apiVersion: v1, reuseMode: true, namespace: n,
          storage: {{storageType: nfs, server: s, path: /p}},
          worker: {{replicas: 2, command: w, {_SIZE2}, codeDirectory: code}}}}""",
    "frameworkcontroller": f"""
        trainingService: {{platform: frameworkcontroller, serviceAccountName: a, reuseMode: true, namespace: n,
          storage: {{storageType: azureStorage, azureAccount: a, azureShare: s, keyVaultName: v, keyVaultKey: k}},
          taskRoles: [{{name: worker, taskNumber: 2, command: w, {_SIZE2},
            frameworkAttemptCompletionPolicy: {{minFailedTaskCount: 1, minSucceedTaskCount: 1}}}}]}}""",
    "nfs": f"sharedStorage: {{{_NFS}, {_MOUNT}}}",
    "blob": f"""
        sharedStorage: {{storageType: AzureBlob, storageAccountName: a, storageAccountKey: k, containerName: c,
          {_MOUNT}}}""",
}
_KUBEFLOW = f"""
        trainingServicePlatform: kubeflow
        trial: {{codeDir: ., nasMode: classic_mode,
          worker: {{replicas: 2, command: w, {_SIZE}, privateRegistryAuthPath: key}}}}"""
_ROLES = f"""
        trainingServicePlatform: frameworkcontroller
        trial: {{codeDir: ., taskRoles: [{{name: worker, taskNum: 2, command: w, {_SIZE},
          frameworkAttemptCompletionPolicy: {{minFailedTaskCount: 1, minSucceededTaskCount: 1}}}}]}}"""
FULL_V1 = {
    "top": """
        authorName: a
        description: d
        maxExecDuration: 1h
        maxTrialDuration: 10m
        maxTrialNum: 5
        multiPhase: false
        multiThread: true
        nniManagerIp: 127.0.0.1
        logDir: work
        debug: true
        versionCheck: true
        logLevel: trace
        logCollection: http
        tuner: {builtinTunerName: TPE, classArgs: {}, gpuIndices: '0,1', includeIntermediateResults: true}
        assessor: {builtinAssessorName: Medianstop}
        trial: {command: run, codeDir: code, gpuNum: 1}
        localConfig: {gpuIndices: '0,1', maxTrialNumPerGpu: 2, useActiveGpu: true}""",
    "custom": "tuner: {codeDir: code, classFileName: mine.py, className: Mine}",
    "remote": """
        trainingServicePlatform: remote
        remoteConfig: {reuse: true}
        machineList: [{ip: h, port: 2222, username: u, passwd: p, sshKeyPath: key, gpuIndices: 1,
          maxTrialNumPerGpu: 1, useActiveGpu: true, pythonPath: /opt/bin}]""",
    "pai": f"""
        trainingServicePlatform: pai
        trial: {{command: run, codeDir: ., {_SIZE}, virtualCluster: v, nniManagerNFSMountPath: code,
          containerNFSMountPath: /m, paiStorageConfigName: s, paiConfigPath: job.yml}}
        paiConfig: {{userName: u, token: t, host: h, reuse: true, gpuNum: 2, cpuNum: 3, memoryMB: 1024,
          maxTrialNumPerGpu: 1, useActiveGpu: true}}""",
    "aml": f"""
        trainingServicePlatform: aml
        trial: {{command: run, codeDir: ., image: img}}
        amlConfig: {{{_AML}, maxTrialNumPerGpu: 2, useActiveGpu: true}}""",
    "kubeflow": _KUBEFLOW
    + """
        kubeflowConfig: {operator: tf-operator, apiVersion: v1, storage: azureStorage, uploadRetryCount: 2,
          namespace: n, reuse: true, keyVault: {vaultName: v, name: k}, azureStorage: {accountName: a, azureShare: s}}
        """,
    "frameworkcontroller": _ROLES
    + """
        frameworkcontrollerConfig: {serviceAccountName: a, storage: nfs, nfs: {server: s, path: /p}, reuse: true}""",
    "adl": """
        trainingServicePlatform: adl
        trial: {command: run, codeDir: /code, gpuNum: 1, cpuNum: 2, memorySize: 1Gi, image: img, namespace: n,
          imagePullSecrets: [{name: s}], nfs: {server: s, path: /p, containerMountPath: /m}, adaptive: true,
          checkpoint: {storageClass: c, storageSize: 1Gi}}""",
    "nfs": f"sharedStorage: {{{_NFS}, {_MOUNT}}}",
}

# Laid over V2 or V1, as they are.
MORE_V2 = [
    *(f"maxExperimentDuration: {time}" for time in ("60", "90s", "1.5H", "2d", "0.5m", "1e3s", "'10 m'", "+1h", ".5h")),
    *(f"tunerGpuIndices: {gpus}" for gpus in ("0", "'0,1'", "'0, 1'", "[]", "0,1")),
    *(f"logLevel: {level}" for level in ("fatal", "error", "warning", "info", "debug")),
    *(
        FULL_V2["openpai"].replace("1gb", size)
        for size in ("512", "1.5GB", "1tb", "2048kb", "1048576b", "'8 gb'", "1e3mb", "8Gi")
    ),
    FULL_V2["openpai"].replace("openpaiConfigFile: job.yml", "openpaiConfig: {snake_Case: 1}"),
    *(
        FULL_V2["kubeflow"].replace("tf-operator", operator).replace("worker: {replicas: 2", role + ": {replicas: 1")
        for operator in ("tf-operator", "pytorch-operator")
        for role in ("worker", "ps", "master")
    ),
    FULL_V2["kubeflow"].replace("v1,", "v1alpha2,"),
    FULL_V2["frameworkcontroller"].replace("minFailedTaskCount: 1", "minFailedTaskCount: -1"),
    "trainingService: {platform: local, gpuIndices: []}",
    "trainingService: {platform: remote, machineList: [{host: h, user: u, password: p}, {host: h, user: u, "
    "password: p}]}",
    "trainingService: {platform: remote, machineList: [{host: h, user: u, password: p, sshKeyFile: nowhere}]}",
    f"{{nniManagerIp: 127.0.0.1, trainingService: [{{platform: local}}, {{platform: aml, {_AML}}}, "
    "{platform: remote, machineList: [{host: h, user: u, sshKeyFile: key}]}]}",
    "{nniManagerIp: 127.0.0.1, trainingService: [{platform: local}]}",
    "{nniManagerIp: 127.0.0.1, trainingService: [{platform: local}, {platform: local, trialCommand: other}]}",
    "trainingService: {platform: dlc, image: i, podCount: 1, ecsSpec: e, region: r, workspaceId: w, "
    "nasDataSourceId: n, accessKeyId: a, accessKeySecret: s, localStorageMountPoint: /l, "
    "containerStorageMountPoint: /m}",
    *(f"sharedStorage: {{{_NFS}, {_MOUNT.replace('usermount', how)}}}" for how in ("nnimount", "nomount")),
    "{trial_concurrency: 2}",
    "{trial_concurrency: 3}",
    "{experimentName: '', nniManagerIp: ''}",
    "{tuner: null, advisor: {name: Hyperband}}",
    "{tuner: null, advisor: {className: advice.Advice, codeDirectory: code}}",
    "{tuner: {name: _none_}, advisor: {name: BOHB}, assessor: {name: _none_, classArgs: {}}}",
    "assessor: {className: mine.Judge, codeDirectory: code}",
    "{searchSpace: {}, tuner: {className: mine.Mine, codeDirectory: code}}",
    "{searchSpace: {layers: [1, 2], a: {_type: own, _value: 1}}, tuner: {className: mine.Mine, codeDirectory: code}}",
    "{searchSpace: [1, 2], tuner: {className: mine.Mine, codeDirectory: code}}",
    "trialCommand: 'a=1; cd \"$NNI_OUTPUT_DIR\" && run ${a} {b,c} | tee log'",
    "trialCommand: docker inspect --format '{{.Id}}' img && docker ps --format {{.Names}}",
    "experimentName: 实验 1",
    "experimentWorkingDirectory: ~/work",
    *(
        f"searchSpace: {{x: {{_type: {kind}, _value: {value}}}}}"
        for kind, value in [
            ("choice", "[1, a, null, [1, 2], {a: 1}, true]"),
            ("choice", "[{_name: a}, {_name: b, y: {_type: choice, _value: [{_name: c, z: {_type: uniform, "
             "_value: [0, 1]}}]}}]"),
            ("choice", "[1, 1]"),
            ("randint", "[1, 5]"),
            ("randint", "[1.0, 5.0]"),
            ("uniform", "[1, 1]"),
            ("uniform", "['0', 1e-3]"),
            ("uniform", "[1, 0]"),
            ("unifrom", "[0, 1]"),
            ("quniform", "[2, 10, 5]"),
            ("loguniform", "[1e-5, 1]"),
            ("qloguniform", "[1, 100, 10]"),
            *((kind, "[0, 1]") for kind in ("normal", "lognormal")),
            *((kind, "[0, 1, 0.5]") for kind in ("qnormal", "qlognormal")),
            ("layer_choice", "[a, b]"),
        ]
    ),
    "searchSpace: {x: {_type: uniform, _value: [0, 1], note: the rate}}",
    "{searchSpace: {all: {_type: choice, _value: [{a: 1}, {a: 2}]}}, tuner: {name: BatchTuner}}",
    "{searchSpace: {all: {_type: choice, _value: [1, 2]}}, tuner: {name: Batch}}",
]  # fmt: skip
MORE_V1 = [
    "{tuner: null, advisor: {builtinAdvisorName: Hyperband, classArgs: {R: 9}}}",
    "assessor: {codeDir: code, classFileName: mine.py, className: Judge}",
    "assessor: {builtinAssessorName: Medianstop, gpuNum: 0}",
    "tuner: {builtinTunerName: TPE, gpuNum: 0}",
    "tuner: {builtinTunerName: TPE, codeDir: code, classFileName: mine.py, className: Mine}",
    "assessor: {}",
    "{jira: ABC-1, maxTrailNum: 3}",
    "jira: ABC-1",
    "trial: {command: run, codeDir: ., cpuNum: 1, memoryMB: 512, image: img, nasMode: classic_mode}",
    "{paiConfig: {userName: u}, machineList: [{ip: h}], kubeflowConfig: {}}",
    "{maxTrialNum: 3, maxTrialNumber: 3}",
    "{trainingServicePlatform: remote, machineList: [{ip: h, username: u, passwd: p, preCommand: ls}]}",
    FULL_V1["pai"].replace("token: t", "token: t, passWord: p"),
    FULL_V1["pai"].replace(_SIZE, "image: img").replace("token: t", "token: t, cpuNum: 3, memoryMB: 1024"),
    FULL_V1["kubeflow"]
    .replace("reuse: true", "reuse: false")
    .replace("Name: a, azureShare: s", "Name: abc, azureShare: sss"),
    FULL_V1["kubeflow"].replace("storage: azureStorage,", "nfs: {server: s, path: /p},"),
    FULL_V1["frameworkcontroller"].replace("reuse: true", "reuse: false, namespace: n"),
    FULL_V1["frameworkcontroller"].replace(
        "storage: nfs, nfs: {server: s, path: /p}, reuse: true",
        "storage: pvc, pvc: {path: /p}, configPath: job.yml, reuse: false",
    ),
]

# NNI's algorithms, with each argument at its default, and at the ends of what NNI's validators allow.
_MODE = ["optimize_mode: minimize", "optimize_mode: maximize"]
_LEGACY = [*_MODE, "parallel_optimize: true, constant_liar_type: mean"]
ALGORITHMS = {
    "TPE tpe": [
        *_MODE,
        "seed: 1",
        "seed: null, tpe_args: null",
        "tpe_args: {constant_liar_type: best, n_startup_jobs: 20, n_ei_candidates: 24, linear_forgetting: 25, "
        "prior_weight: 1.0, gamma: 0.25}",
        *(f"tpe_args: {{constant_liar_type: {liar}}}" for liar in ("worst", "mean", "null", "none")),
        "tpe_args: {n_startup_jobs: 0, linear_forgetting: 0}",
    ],
    "Random": [*_MODE, "seed: 0"],
    "GridSearch": _MODE,
    "Anneal TPE_legacy": _LEGACY,
    "Evolution": [*_MODE, "population_size: 1"],
    "GP GPTuner": [
        *_MODE,
        "utility: ucb, kappa: 5.0, xi: 0.0, nu: 2.5, alpha: 1e-6, cold_start_num: 10, "
        "selection_num_warm_up: 100000, selection_num_starting_points: 250",
        "nu: .inf",
    ],
    "Metis MetisTuner": [
        "no_resampling: true, no_candidates: false, selection_num_starting_points: 600, cold_start_num: 10, "
        "exploration_probability: 0.9"
    ],
    "SMAC": ["optimize_mode: minimize, config_dedup: true"],
    "DNGO DNGOTuner": ["sample_size: 1000, trials_per_update: 20, num_epochs_per_training: 500"],
    "PBT PBTTuner": [
        "optimize_mode: maximize, all_checkpoint_dir: /c, population_size: 10, factor: 0.2, "
        "resample_probability: 0.25, fraction: 0.2",
        "factor: 1.2",
        "fraction: 0.6",
    ],
    "Hyperband": [*_MODE, "R: 60, eta: 3, exec_mode: serial", "R: 1, eta: 2"],
    "BOHB": [
        "optimize_mode: maximize, min_budget: 1, max_budget: 27, eta: 3, min_points_in_model: 7, top_n_percent: 15, "
        "num_samples: 64, random_fraction: 0.33, bandwidth_factor: 3.0, min_bandwidth: 0.001",
        "min_points_in_model: 0, top_n_percent: 99, num_samples: 9999, random_fraction: 0.0, min_bandwidth: 0.0",
        "min_points_in_model: null, config_space: null",
        "config_space: key",
    ],
    "PPO PPOTuner RegularizedEvolutionTuner NetworkMorphism": [],
}
ASSESSORS = {
    "Medianstop medianstop": [*_MODE, "start_step: 0", "start_step: 5"],
    "Curvefitting": ["epoch_num: 20, start_step: 6, threshold: 0.95, gap: 1", "start_step: 0", "threshold: 0.0"],
}


def cases():
    """Each file's description, with its content."""
    for version, base, full, more in (("v2", V2, FULL_V2, MORE_V2), ("v1", V1, FULL_V1, MORE_V1)):
        for name, text in full.items():
            own = yaml.safe_load(text)
            yield f"{version} {name}", base | own
            for style in (_snake, str.upper) if version == "v2" else ():
                yield f"{version} {name} {style('spelledSo')}", _respelt(base | own, style)
            for key, value in _keys(own):
                for other in _others(value):
                    yield f"{version} {name} {'.'.join(map(str, key))}={other}", _with(base | own, key, other)
        for text in more:
            yield f"{version} {' '.join(text.split())}", base | yaml.safe_load(text)
    for block, table in (("tuner", ALGORITHMS), ("assessor", ASSESSORS)):
        for names, arguments in table.items():
            for name in names.split():
                yield f"{block} {name}", V2 | {block: {"name": name}}
            for text in arguments:
                algorithm = {"name": names.split()[0], "classArgs": yaml.safe_load(f"{{{text}}}")}
                yield f"{block} {algorithm['name']} {text}", V2 | {block: algorithm}


def _others(value):
    """`...` leaves the key out."""
    yield from (..., None)
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield 0


def _keys(data, above=()):
    for name, value in data.items() if isinstance(data, dict) else enumerate(data):
        if isinstance(name, str):
            yield (*above, name), value
        if isinstance(value, dict | list) and name != "classArgs":
            yield from _keys(value, (*above, name))


def _with(data, key, value):
    data = block = copy.deepcopy(data)
    for name in key[:-1]:
        block = block[name]
    block[key[-1]] = value
    if value is ...:
        del block[key[-1]]
    return data


def _snake(name):
    return re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", name)


def _respelt(data, style):
    if isinstance(data, list):
        return [_respelt(item, style) for item in data]
    if not isinstance(data, dict):
        return data
    return {
        name if name == "platform" else style(name): (
            value if name in ("searchSpace", "classArgs") else _respelt(value, style)
        )
        for name, value in data.items()
    }
