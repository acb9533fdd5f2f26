"""The platforms that a `trainingService` block can name, and the class that holds the settings of each."""

import contextlib
import pkgutil
import typing

from trialyard.errors import did_you_mean
from trialyard.spec import plugins
from trialyard.spec.node import Node, fold
from trialyard.spec.sections import Section

# What our own services declare, so that reading a file imports no service, and with it no client.
_SHIPPED = {
    "local": "machines:LocalSection",
    "remote": "machines:RemoteSection",
    "kubernetes": "kubernetes:KubernetesSection",
    "kubeflow": "kubernetes:KubeflowSection",
    "frameworkcontroller": "kubernetes:FrameworkControllerSection",
    "adl": "kubernetes:AdlSection",
    "aml": "aml:AmlSection",
    "openpai": "openpai:OpenPaiSection",
    "tpu": "tpu:TpuSection",
    "slurm": "slurm:SlurmSection",
    "ray": "ray:RaySection",
}
_NEAREST_TO_UNSUPPORTED = {"dlc": "kubernetes", "dlts": "kubernetes"}


def names() -> list[str]:
    """Of the platforms that come with Trialyard."""
    return list(_SHIPPED)


def section_class(platform: str) -> type[Section] | None:
    """The class in the service's annotation `section`. None if there is no such service, or it declares no class."""
    declared: type[Section] = Section
    if platform in _SHIPPED:
        declared = pkgutil.resolve_name(f"trialyard.spec.sections.{_SHIPPED[platform]}")
    elif platform:
        with contextlib.suppress(Exception):  # A stored experiment has to open even if its plug-in is gone or broken.
            declared = typing.get_type_hints(plugins.load("service", platform))["section"]
    return None if declared is Section else declared


def platform_name(text: str) -> str:
    return "openpai" if fold(text) == "pai" else fold(text)


def named_in(block: Node) -> str | None:
    """The platform of a `trainingService` block that has not been checked yet."""
    named = block.spelled_out("trainingService").get("platform")
    return platform_name(named.as_text()) if named else None


def platform_of(node: Node) -> str:
    """The platform that a value names, in its canonical spelling. Raises InputError if there is no such platform."""
    text, name = node.as_text(), platform_name(node.as_text())
    if section_class(name):
        return name
    if name in _NEAREST_TO_UNSUPPORTED:
        raise node.error(f"NNI's '{name}' is not supported. The nearest is '{_NEAREST_TO_UNSUPPORTED[name]}'.")
    if name == "hybrid":
        raise node.error("for hybrid mode, make trainingService a list of services.")
    if not plugins.find("service", text):
        raise node.error(f"unknown platform '{text}'.{did_you_mean(name, [*names(), *plugins.installed('service')])}")
    return text.lower()
