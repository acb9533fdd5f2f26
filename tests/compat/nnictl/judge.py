"""Run by the genuine NNI's Python: reads each experiment file in a folder as `nnictl create` does.

Prints, as JSON, each file's name with its resolved config, or with null if NNI refuses it.
"""

import io
import json
import logging
import sys
import warnings
from pathlib import Path

import yaml
from nni.experiment.config import ExperimentConfig, convert, utils
from nni.tools.nnictl import config_schema, launcher_utils


def resolved(path):
    data = yaml.load(path.read_text(), yaml.CSafeLoader)
    platform = data.get("trainingServicePlatform")
    if platform == "adl" or (
        platform in ("kubeflow", "frameworkcontroller") and data[f"{platform}Config"].get("reuse") is False
    ):
        launcher_utils.validate_all_content(data, str(path))
        return {}  # these stay in v1's shape
    utils.unset_base_path()
    utils.set_base_path(path.parent)
    config = ExperimentConfig(**(convert.to_v2(data) if platform else data))
    return None if config.use_annotation else config.json()


def verdict(path):
    try:
        return resolved(path)
    except (Exception, SystemExit):
        return None


logging.disable()
warnings.simplefilter("ignore")
utils.get_ipv4_address = lambda: "127.0.0.1"  # it would ask for a route to the outside
config_schema.create_validator_instance = lambda *_: None  # v2 does not check classArgs either
out, sys.stdout = sys.stdout, io.StringIO()  # the old schema prints as it goes
json.dump({path.name: verdict(path) for path in Path(sys.argv[1]).glob("case-*.yml")}, out, default=str)
