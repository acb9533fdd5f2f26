"""Finds a service's section, in the file that the user named or in config/, and gives it in v2's form."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trialyard.errors import InputError, Key, did_you_mean, dotted
from trialyard.spec import document, flags, v1
from trialyard.spec.build import platform_name, spelled_out
from trialyard.spec.node import Node, fold
from trialyard.spec.sections import SECTIONS, Section
from trialyard.spec.templates import FILE_NAMES, FOLDER, template

# Blank files from elsewhere give these a value, so they do not show that a section was filled in.
_OFTEN_PRESET = (*flags.SWITCHES, "vc", "nni_manager_ip")


@dataclass(frozen=True)
class ServiceSection:
    name: str  # as written in its file
    node: Node
    common: Node | None  # the file's section `all`

    @property
    def version(self) -> str:
        return version_of(self.node)

    def fragments(self, notices: list[str]) -> list[Node]:
        """Parts of a v2 experiment, in the order to apply them."""
        own = self._converted(notices)
        if self.common is None:
            return [own]
        if self.common.get("trainingService"):
            return [self.common, own]
        return [v1.convert(self.common, notices, platforms_of(own)), own]

    def advice(self, platform: str | None, key: Key) -> str:
        """How to fill in a required field."""
        if key[0] not in ("trainingService", "sharedStorage"):
            return ""
        section = flags.section_name(platform_name(self.name))
        found = flags.flags_for(section, key, self.version) if section in flags.FIELDS else []
        file = Path(self.node.file or FOLDER / FILE_NAMES["v2"])
        if not found:
            return f" Fill it in under '{self.name}' in {file}."
        words = ["trialyard", "configure", "--ts", section]
        if self.version == "v2" and section not in (*flags.V2_ONLY, "hybrid"):
            words += ["--config_version", "v2"]
        if file.name in FILE_NAMES.values() and file.parent != FOLDER:
            words += ["--config_dir", str(file.parent)]
        others = f" (related: {', '.join(f'--{flag}' for flag in found[1:])})" if found[1:] else ""
        return f" Set it with: {shlex.join(words)} --{found[0]} VALUE{others}"

    def _converted(self, notices: list[str]) -> Node:
        node, implied = self.node, platform_name(self.name)
        if self.version == "v1":
            named = v1.is_v1(node)
            return v1.convert(node, notices, None if named or implied not in SECTIONS else [implied])
        if node.get("platform"):  # only the service's block was written
            node = node.holding({"trainingService": node})
        block = node.get("trainingService")
        if block and isinstance(block.value, dict) and not block.get("platform") and implied in SECTIONS:
            return node.with_("trainingService", block.with_("platform", block.holding(implied)))
        return node

    def how_filled(self) -> int:
        """2 if it holds a value that a flag sets, 1 if any other that the template lacks, else 0."""
        section = flags.section_name(platform_name(self.name))
        blocks = self.node.get("trainingService")
        places = [("trainingService", i) for i in range(len(blocks.items()) if blocks else 1)]
        for flag, field in flags.FIELDS.get(section, {}).items():
            for place in places if flag not in _OFTEN_PRESET else []:
                node, missing = self.node.nearest(field.key(self.version, place))
                if not missing and not node.is_empty and not isinstance(node.value, dict | list):
                    return 2
        blank = section_in(document.read(template(self.version)), self.name)
        return int(self._values() != (blank._values() if blank else set()))

    def _values(self) -> set[tuple[str, str]]:
        return {*_leaves(self.node), *(_leaves(self.common) if self.common else ())}


def find(name: str, file: Path | None, version: str, notices: list[str]) -> ServiceSection:
    """`version` is the experiment's. It decides between two files that are filled in alike."""
    if file is None:
        order = sorted(FILE_NAMES, key=lambda other: other != version)
        files = [path for other in order if (path := FOLDER / FILE_NAMES[other]).exists()]
    else:
        files = [file]
    roots = [document.read(path) for path in files]
    if found := [section for root in roots if (section := section_in(root, name))]:
        chosen = max(found, key=ServiceSection.how_filled) if found[1:] else found[0]
        if file is None:
            notices.append(f"Using the section '{chosen.name}' of {chosen.node.file}.")
        return chosen
    if file is None or platform_name(name) == "local":
        roots.append(Node.of(document.read(template("v2")).plain()))  # no file of the user's to name
        if blank := section_in(roots[-1], name):
            return blank
    known = [written for root in roots for written in root.value or {} if fold(written) != "all"]
    where = " or ".join(map(str, files)) or f"{FOLDER}/, which has no service files"
    raise InputError(f"--service {name}: no such section in {where}.{did_you_mean(name, known)}")


def section_in(root: Node, name: str) -> ServiceSection | None:
    common = root.get("all")  # also refuses a file that is not a mapping
    same = [written for written in root.value or {} if platform_name(written) == platform_name(name)]
    if not same or fold(name) == "all":
        return None
    # A file may have both `pai` and `openpai`.
    written = min(same, key=lambda other: (root.value[other].is_empty, fold(other) != fold(name)))
    return ServiceSection(written, root.value[written], common)


def version_of(section: Node) -> str:
    return "v2" if section.get("trainingService") or section.get("platform") else "v1"


def platforms_of(fragment: Node) -> list[str]:
    blocks = fragment.get("trainingService")
    named = [spelled_out(block, Section).get("platform") for block in blocks.items()] if blocks else []
    return [platform_name(node.as_text()) for node in named if node]


def _leaves(node: Node, key: Key = ()) -> Iterator[tuple[str, str]]:
    if isinstance(node.value, dict | list):
        for name, child in node.value.items() if isinstance(node.value, dict) else enumerate(node.value):
            yield from _leaves(child, (*key, name))
    elif not node.is_empty:
        yield fold(dotted(key)), node.as_text()
