"""Converts NNI's v1 experiment files, whole or as a service's fragment, to v2."""

from trialyard.errors import did_you_mean
from trialyard.spec.build import platform_of
from trialyard.spec.experiment import Spec
from trialyard.spec.node import Node, fold
from trialyard.spec.sections import SECTIONS

# Each table maps a v1 key to its v2 key. None drops the key; keys not listed keep their name.
Table = dict[str, str | None]

_TOP: Table = {
    "maxExecDuration": "maxExperimentDuration",
    "maxTrialNum": "maxTrialNumber",
    "searchSpacePath": "searchSpaceFile",
    "logDir": "experimentWorkingDirectory",
    **dict.fromkeys(("authorName", "description", "multiThread", "versionCheck", "logCollection")),
}
_TRIAL: Table = {"command": "trialCommand", "codeDir": "trialCodeDirectory", "gpuNum": "trialGpuNumber"}
_ALGORITHM: Table = {
    **dict.fromkeys(("builtinTunerName", "builtinAssessorName", "builtinAdvisorName"), "name"),
    **dict.fromkeys(("includeIntermediateResults", "classFileName", "codeDir", "gpuIndices")),
}
_COMMON: Table = {
    "maxTrialNumPerGpu": "maxTrialNumberPerGpu",
    "reuse": "reuseMode",
    "gpuNum": "gpuNumber",
    "cpuNum": "cpuNumber",
    "memoryMB": "memorySize",
    "image": "dockerImage",
    "taskNum": "taskNumber",
    "minSucceededTaskCount": "minSucceedTaskCount",
    **dict.fromkeys(("nasMode", "privateRegistryAuthPath", "uploadRetryCount", "configPath")),
}
_MACHINE: Table = _COMMON | {
    "ip": "host",
    "username": "user",
    "passwd": "password",
    "sshKeyPath": "sshKeyFile",
    "passphrase": "sshPassphrase",
    "preCommand": "setupCommand",
}
_PLATFORM: dict[str, Table] = {
    "openpai": {
        "userName": "username",
        "gpuNum": "trialGpuNumber",
        "cpuNum": "trialCpuNumber",
        "memoryMB": "trialMemorySize",
        "nniManagerNFSMountPath": "localStorageMountPoint",
        "containerNFSMountPath": "containerStorageMountPoint",
        "paiStorageConfigName": "storageConfigName",
        "paiConfigPath": "openpaiConfigFile",
        **dict.fromkeys(("maxTrialNumPerGpu", "useActiveGpu", "passWord", "shmMB", "authFile", "portList")),
    },
    "aml": {"useActiveGpu": None},
    "adl": {"codeDir": "codeDirectory"},
}
_STORAGE: dict[str, Table] = {
    "nfs": {},
    "pvc": {},
    "azureStorage": {"accountName": "azureAccount"},
    "keyVault": {"vaultName": "keyVaultName", "name": "keyVaultKey"},
}
_BLOCKS = {
    "local": "localConfig",
    "remote": "remoteConfig",
    "openpai": "paiConfig",
    "aml": "amlConfig",
    "kubeflow": "kubeflowConfig",
    "frameworkcontroller": "frameworkcontrollerConfig",
    "adl": "adlConfig",
}
_STRUCTURE = (
    "trainingServicePlatform",
    "trial",
    "machineList",
    "hybridConfig",
    "multiPhase",
    *_BLOCKS.values(),
)
_ROLES = ("worker", "ps", "master", "taskroles")
# Keys of `trial` that some platform takes. Under another platform they are dropped, not refused.
_ANY_TRIAL_KEY = {
    *(fold(name) for table in (_COMMON, *_PLATFORM.values()) for pair in table.items() for name in pair),
    *_ROLES,
    *("virtualcluster", "namespace", "imagepullsecrets", "nfs", "adaptive", "checkpoint"),
}


def is_v1(root: Node) -> bool:
    return root.get("trainingServicePlatform") is not None


def convert(root: Node, notices: list[str], platforms: list[str] | None = None) -> Node:
    """`platforms` replaces the file's own. Without either, only the top-level keys are converted."""
    if (multi := root.get("multiPhase")) and str(multi.value).lower() == "true":
        raise multi.error("multi-phase trials are not supported. Run one set of parameters per trial.")
    if root.get("trainingService") and (old := root.get("trainingServicePlatform")):
        raise old.error("this v1 key stands beside v2's trainingService. Did you mean to keep only one?")
    converter = _Converter(root)
    top = converter.renamed(root.without(*_STRUCTURE), _TOP)
    for name in ("tuner", "assessor", "advisor"):
        if (algorithm := top.get(name)) and isinstance(algorithm.value, dict):
            top = top.with_(name, converter.renamed(algorithm, _ALGORITHM))
    platforms = platforms or _platforms(root)
    trial = root.get("trial") or root.holding({})
    for old_name, new_name in _TRIAL.items():
        # AdaptDL's codeDir is a path in the container.
        if (value := trial.get(old_name)) and not (old_name == "codeDir" and platforms == ["adl"]):
            top, trial = top.with_(str(new_name), value), trial.without(old_name)
    if platforms:
        place = root.get("trainingServicePlatform") or root
        top = top.with_(
            "trainingService", place.holding([converter.service(p, place, trial) for p in platforms])
        )
    # NNI only logs a v1 key that it does not know, so such files exist. A near miss is refused, though.
    known = [*(str(field.alias) for field in Spec.model_fields.values()), "searchSpaceFile", "advisor"]
    for folded, (name, node) in top.entries().items():
        if folded not in map(fold, known):
            hint = did_you_mean(name, [*_TOP, *_STRUCTURE, *known])
            if "Did you mean" in hint:
                raise node.error(f"unknown key.{hint}")
            notices.append(node.describe("unknown key, ignored."))
            top = top.without(name)
    if converter.dropped and root.file:
        notices.append(f"{root.file}: these v1 keys have no effect: {', '.join(converter.dropped)}.")
    return top


def _platforms(root: Node) -> list[str]:
    named = root.get("trainingServicePlatform")
    if named is None:
        return []
    if fold(named.as_text()) != "hybrid":
        return [platform_of(named)]
    members = (root.get("hybridConfig") or root.holding({})).get("trainingServicePlatforms")
    if members is None:
        raise named.error("hybrid needs a list in hybridConfig.trainingServicePlatforms.")
    return [platform_of(member) for member in members.items()]


class _Converter:
    def __init__(self, root: Node) -> None:
        self._root = root
        self.dropped: dict[str, None] = {}

    def renamed(self, node: Node, table: Table) -> Node:
        by_fold = {fold(old): new for old, new in table.items()}
        result: dict[str, Node] = {}
        for folded, (name, child) in node.entries().items():
            new = by_fold.get(folded, name)
            if new is None:
                self.dropped[name] = None
            elif twin := next((key for key in result if fold(key) == fold(new)), None):
                raise child.given_twice(result[twin], str((result[twin].key or (twin,))[-1]))
            else:
                result[new] = child
        return node.holding(result)

    def service(self, platform: str, place: Node, trial: Node) -> Node:
        table = _COMMON | _PLATFORM.get(platform, {})
        block = self._root.get(_BLOCKS.get(platform, "")) or place.holding({})
        section = self.renamed(block, table)
        if platform in ("kubeflow", "frameworkcontroller"):
            section = self._with_storage(section)
        fields = (
            {fold(f.alias) for f in SECTIONS[platform].model_fields.values()}
            if platform in SECTIONS
            else set()
        )
        for folded, (name, child) in self.renamed(trial, table).entries().items():
            if folded in fields:
                section = section.with_(name, self._deep(child) if folded in _ROLES else child)
            elif folded in _ANY_TRIAL_KEY:
                self.dropped[f"trial.{child.key[-1] if child.key else name}"] = None
            else:
                raise child.error(f"unknown key.{did_you_mean(name, [*_TRIAL, *table])}")
        if platform == "remote" and (machines := self._root.get("machineList")):
            converted = [self.renamed(machine, _MACHINE) for machine in machines.items()]
            section = section.with_("machineList", machines.holding(converted))
        return section.with_("platform", place.holding(platform))

    def _with_storage(self, section: Node) -> Node:
        blocks = {
            name: self.renamed(section.get(name) or Node(None), t).value for name, t in _STORAGE.items()
        }
        blocks["azureStorage"] |= blocks.pop("keyVault")
        filled = {fold(kind): kind for kind, fields in blocks.items() if fields}
        named = section.get("storage")
        section = section.without("storage", *_STORAGE)
        if not filled:
            return section
        # A template may still name another kind than the one that was filled in.
        kind = filled.get(fold(named.as_text() if named else "")) or next(iter(filled.values()))
        place = named or section
        return section.with_("storage", place.holding({"storageType": place.holding(kind), **blocks[kind]}))

    def _deep(self, node: Node) -> Node:
        if isinstance(node.value, list):
            return node.holding([self._deep(item) for item in node.value])
        if isinstance(node.value, dict):
            return node.holding({k: self._deep(v) for k, v in self.renamed(node, _COMMON).value.items()})
        return node
