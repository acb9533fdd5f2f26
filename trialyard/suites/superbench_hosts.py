"""An Ansible inventory, or a list of hosts, as a service's section."""

import os
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from trialyard.errors import InputError
from trialyard.spec import document
from trialyard.spec.node import Node
from trialyard.suites.layers import by_name, check_keys

SERVICE = "hosts"
MAX_HOSTS = 10_000

_FIELDS = {
    "host": ("ansible_host", "ansible_ssh_host"),
    "port": ("ansible_port", "ansible_ssh_port"),
    "user": ("ansible_user", "ansible_ssh_user"),
    "password": ("ansible_password", "ansible_ssh_pass", "ansible_ssh_password"),
    "sshKeyFile": ("ansible_ssh_private_key_file", "ansible_private_key_file"),
    "pythonPath": ("ansible_python_interpreter",),
    "connection": ("ansible_connection",),
    "arguments": ("ansible_ssh_common_args", "ansible_ssh_extra_args", "ansible_ssh_args"),
}
_FIELD_OF = {variable: name for name, variables in _FIELDS.items() for variable in variables}
_RANGE = re.compile(r"\[(?:(\d{1,9}):(\d{1,9})|([a-z]):([a-z]))(?::([1-9]\d{0,8}))?\]")
_HEADER = re.compile(r"\[([^\s:\]]+)(?::(vars|children))?\]\s*(?:[#;].*)?")
_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|\s[#;].*""")  # but not in quotes
_YAML_START = re.compile(r"(?:\s|#.*)*+(---|\{|[\w\"'-]+:\s)")


@dataclass
class _Group:
    hosts: list[tuple[Node, dict[str, Node]]] = field(default_factory=list)  # a pattern, and its variables
    variables: dict[str, Node] = field(default_factory=dict)
    children: list[str] = field(default_factory=list)


_Groups = defaultdict[str, _Group]


def section(file: str | None, names: str | None) -> Node | None:
    if file is not None and names is not None:
        raise InputError("Give --host-file or --host-list, not both.")
    return _from_file(Path(file)) if file is not None else _from_list(names) if names is not None else None


def _from_list(names: str) -> Node:
    place = Node(None, "--host-list")
    group = _Group([(place.holding(name), {}) for name in names.replace(",", " ").split()])
    return _section(defaultdict(_Group, all=group), place)


def _from_file(path: Path) -> Node:
    text = document.tidy(document.read_text(path))
    groups: _Groups = defaultdict(_Group)
    if _YAML_START.match(text):
        _read_yaml(document.parse(text, str(path)), groups)
    else:
        _read_ini(text, str(path), groups)
    return _section(groups, Node(None, str(path)))


def _read_yaml(node: Node, groups: _Groups) -> None:
    for name, written in by_name(node).items():
        group = groups[name]
        check_keys(written, ["hosts", "vars", "children"])
        group.hosts += [(own.holding(host), by_name(own)) for host, own in by_name(written.get("hosts")).items()]
        group.variables |= by_name(written.get("vars"))
        if children := written.get("children"):
            group.children += by_name(children)
            _read_yaml(children, groups)


def _read_ini(text: str, file: str, groups: _Groups) -> None:
    """No message quotes a line: it may hold a password."""
    group, kind = groups["ungrouped"], None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        place = Node(None, file, number)
        if not line or line[0] in "#;":
            continue
        if header := _HEADER.fullmatch(line):
            group, kind = groups[header[1]], header[2]
        elif kind == "vars":
            group.variables |= _variables([_COMMENT.sub(r"\1", line)], place)
        elif kind == "children":
            group.children.append(line.split()[0])
        else:
            try:
                host, *pairs = shlex.split(line, comments=True)
            except ValueError:
                raise place.error("a quote is not closed.") from None
            group.hosts.append((place.holding(host), _variables(pairs, place)))


def _variables(pairs: list[str], place: Node) -> dict[str, Node]:
    found = {}
    for pair in pairs:
        name, equals, text = map(str.strip, pair.partition("="))
        if not equals:
            raise place.error("expected variables as NAME=VALUE, such as ansible_user=me.")
        text = text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
        found[name] = replace(place, value=text, text=text, key=(f"{name}_line{place.line}",))
    return found


def _section(groups: _Groups, place: Node) -> Node:
    """As in Ansible, a host's variable wins over its group's, and that over the group's parents'."""
    depths = {name: _depth(name, groups, place, ()) for name in list(groups)}
    hosts: dict[str, dict[str, Node]] = {}
    members: dict[str, set[str]] = defaultdict(set)
    for name, group in groups.items():
        for pattern, variables in group.hosts:
            found = re.fullmatch(r"((?:[^:\[]|\[[^\]]*\])+):(\d+)", pattern.value)
            own = _fields(({"ansible_port": pattern.holding(found[2])} if found else {}) | variables)
            for host in _expanded(found[1] if found else pattern.value, pattern):
                hosts[host] = hosts.get(host, {}) | own
                members[name].add(host)
    if not hosts:
        raise place.error("there is no host in it.")
    for name in sorted(depths, key=lambda name: (depths[name], name), reverse=True):
        members[name].update(hosts if name == "all" else (), *(members[child] for child in groups[name].children))
        for host in members[name]:
            hosts[host] = _fields(groups[name].variables) | hosts[host]
    machines = [{"host": place.holding(name)} | hosts[name] for name in sorted(hosts)]
    if len(machines) == 1 and _is_local(machines[0]):
        return place.holding({"platform": place.holding("local")})
    listed = place.holding([place.holding(_machine(fields)) for fields in machines])
    return place.holding({"platform": place.holding("remote"), "machineList": listed})


def _depth(name: str, groups: _Groups, place: Node, below: tuple[str, ...]) -> int:
    if name in below:
        raise place.error(f"these groups hold each other: {', '.join(below)}. Remove one from its children.")
    parents = [other for other, group in groups.items() if name in group.children]
    return max((1 + _depth(parent, groups, place, (*below, name)) for parent in parents), default=int(name != "all"))


def _fields(variables: dict[str, Node]) -> dict[str, Node]:
    given = {name.lower(): node for name, node in variables.items() if not node.is_empty}
    return {_FIELD_OF[name]: node for name, node in given.items() if name in _FIELD_OF}


def _expanded(pattern: str, place: Node) -> list[str]:
    """`n[08:10]` is n08, n09 and n10."""
    if not re.fullmatch(r"[\w.:%-]+", _RANGE.sub("0", pattern)):
        raise place.error("expected a host's name or address, or a range such as 10.1.0.[4:7].")
    names, done = [""], 0
    for found in _RANGE.finditer(pattern):
        first, last = (int(found[1]), int(found[2])) if found[1] else (ord(found[3]), ord(found[4]))
        numbers = range(first, last + 1, int(found[5] or 1))
        if not 0 < len(names) * len(numbers) <= MAX_HOSTS:
            raise place.error(f"the range {found[0]} must go upwards, and give at most {MAX_HOSTS:,} hosts.")
        parts = [f"{number:0{len(found[1])}}" if found[1] else chr(number) for number in numbers]
        names, done = [name + pattern[done : found.start()] + part for name in names for part in parts], found.end()
    return [name + pattern[done:] for name in names]


def _is_local(fields: dict[str, Node]) -> bool:
    if connection := fields.get("connection"):
        return connection.as_text() == "local"
    return fields.keys() == {"host"} and fields["host"].value in ("localhost", "127.0.0.1")


def _machine(fields: dict[str, Node]) -> dict[str, Node]:
    kind, arguments = fields.pop("connection", None), fields.pop("arguments", None)
    if kind and kind.as_text() not in ("ssh", "smart", "paramiko", "paramiko_ssh", "local"):
        raise kind.error("hosts are reached by ssh, or are local. Remove it.")
    if arguments and re.search(r"(?i:proxy)|-[JF]", arguments.as_text()):
        raise arguments.error("Trialyard takes the way to a host from ~/.ssh/config. Put ProxyJump there instead.")
    if (python := fields.get("pythonPath")) and python.as_text().startswith("auto"):
        del fields["pythonPath"]
    if key := fields.get("sshKeyFile"):  # Ansible reads it from where it was started
        fields["sshKeyFile"] = key.holding(os.path.abspath(os.path.expanduser(key.as_text())))
    return fields
