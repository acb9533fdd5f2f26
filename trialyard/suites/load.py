"""Reads a suite file into its runs for one date."""

import datetime
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from trialyard.errors import did_you_mean
from trialyard.spec import document, overrides
from trialyard.spec.base import keys_of
from trialyard.spec.build import Builder
from trialyard.spec.node import Node, fold
from trialyard.spec.suite import Run
from trialyard.suites import edges, runs, superbench, superbench_hosts
from trialyard.suites.layers import ENTRY_KEYS, by_name, check_keys, merged
from trialyard.suites.matrix import Matrix
from trialyard.suites.model import Schedule, Settings
from trialyard.suites.placeholders import BUILT_IN, Scope
from trialyard.suites.runs import Draft
from trialyard.suites.sections import Sections
from trialyard.suites.suite import Suite

_OWN_KEYS = [*keys_of(Settings), "entries", "services", "channels"]
_NOT_IN_A_NAME = re.compile(r"[^\w.:+=/-]+")


def load(
    path: Path,
    settings: Sequence[str] = (),
    service: str | None = None,
    services: Path | None = None,
    date: datetime.date | None = None,
    backfill: bool = False,
    hosts: Node | None = None,
) -> Suite:
    """Contacts nothing. The date is today's in UTC unless given. `backfill` applies the keys under `backfill`."""
    notices: list[str] = []
    root = _read(path, settings, hosts)
    folder, date = path.absolute().parent, date or datetime.datetime.now(datetime.UTC).date()
    own = Builder(folder).build(Settings, root.without(*ENTRY_KEYS, "entries", "services", "channels"))
    name = own.name or path.stem
    channels = _channels(root.get("channels"))
    drafts = {channel: list(_drafts(root, name, channels, channel, date, backfill)) for channel in channels or [None]}
    for index, pattern in enumerate(own.enable):
        every = [draft for some in drafts.values() for draft in some]
        if not any(edges.matches(pattern, draft) for draft in every):
            raise root.error(edges.no_match(pattern, every), ("enable", index))
    sections = Sections(by_name(root.get("services")), folder, service, services, notices)
    quarantine = own.quarantine + _lines(own.quarantine_file)
    found: list[Run] = []
    schedules: dict[str, Schedule] = {}
    for some in drafts.values():
        built = [(draft, *runs.build(draft, folder, sections, notices)) for draft in some if _enabled(draft, own)]
        schedules |= {run.id: entry.schedule for _, run, entry in built if entry.schedule.cron}
        for run in edges.ordered(built, some):
            found.append(run.model_copy(update={"quarantined": any(edges.matches(p, run) for p in quarantine)}))
    return Suite(name, path, date, list(channels), found, schedules, sections, own, list(dict.fromkeys(notices)))


def _read(path: Path, settings: Sequence[str], hosts: Node | None) -> Node:
    """The file in our own form. This is the one place where a foreign one is converted."""
    root = document.read(path)
    if not (root.is_empty or isinstance(root.value, dict)):
        raise root.error("the file is not a mapping. A suite lists its benchmarks under `entries`.")
    if root.get("entries") is None and (root.get("trialCommand") or root.get("trial")):
        raise root.error("this is an experiment, and not a suite. Use `trialyard run`.")
    changes = [overrides.parse(setting) for setting in settings]
    if superbench.is_one(root):
        for change in (change for change in changes if fold(change.key[0]) == "superbench"):
            root = overrides.apply(root, change)
        root = superbench.converted(root)
        changes = [change for change in changes if fold(change.key[0]) != "superbench"]
    if hosts:
        named = by_name(root.get("services")) | {superbench_hosts.SERVICE: hosts}
        root = root.with_("services", hosts.holding(named))
    for change in changes:
        root = overrides.apply(root, change)
    anchors = [name for name, _ in root.entries().values() if name.startswith("x-")]
    return check_keys(root.without("$schema", *anchors), [*_OWN_KEYS, *ENTRY_KEYS])


def _channels(node: Node | None) -> dict[str, Node]:
    """Maps each channel's name to the entry keys that it sets."""
    if node and not isinstance(node.value, dict):
        node = node.holding({item.as_text(): item.holding({}) for item in node.items()})
    for name, layer in by_name(node).items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            raise layer.error("a channel's name may hold only letters, digits, '_', '-' and '.'.")
        check_keys(layer, ENTRY_KEYS)
    return by_name(node)


def _drafts(
    root: Node, suite: str, channels: dict[str, Node], channel: str | None, date: datetime.date, backfill: bool
) -> Iterator[Draft]:
    taken: set[str] = set()
    for entry, own in by_name(root.get("entries")).items():
        its_channels = _channels(check_keys(own, [*ENTRY_KEYS, "channels"]).get("channels"))
        for name in its_channels.keys() - channels.keys():
            hint = did_you_mean(name, channels) or " List them under `channels`, at the top."
            raise its_channels[name].error(f"the suite has no channel '{name}'.{hint}")
        listed = its_channels and not isinstance(own.nearest(("channels",))[0].value, dict)
        if listed and channel not in its_channels:
            continue
        layers = [root.without(*_OWN_KEYS), channels.get(channel or ""), own, its_channels.get(channel or "")]
        extra = [check_keys(node, ENTRY_KEYS) for layer in layers if layer and (node := layer.get("backfill"))]
        written = merged(layers + (extra if backfill else []), own).without("channels")  # type: ignore[operator]
        matrix, values = Matrix(written.get("matrix"), list(channels)), by_name(written.get("values"))
        for name in values.keys() & set(BUILT_IN):
            raise values[name].error(f"{{{{{name}}}}} is built in. Choose another name.")
        built_in = {"suite": Node(suite), "entry": Node(entry), "channel": Node(channel)}
        for row in matrix.rows(channel):
            scope = Scope(dict.fromkeys(matrix.names, Node(None)) | values | row.values | built_in, date)
            template = written.get("id") or own.holding("-".join([entry, *row.label]))
            name = _NOT_IN_A_NAME.sub("_", scope.fill(template).as_text())
            if name.lower() in taken:
                advice = "Set `id` to a name with the values that tell them apart, such as '{{entry}}-{{precision}}'."
                raise template.error(f"two runs are called '{name}'. {advice}")
            taken.add(name.lower())
            scope.values["run"] = Node(name)
            yield Draft(name, entry, channel, written, own, row.values, scope)


def _enabled(draft: Draft, settings: Settings) -> bool:
    if settings.enable:
        return any(edges.matches(pattern, draft) for pattern in settings.enable)
    node = draft.scope.fill(draft.written.get("enabled") or Node(None))
    if node.value not in (None, True, False):
        raise node.error("expected true or false.")
    return node.value is None or bool(node.value)


def _lines(path: str | None) -> list[str]:
    lines = [line.strip() for line in document.read_text(Path(path)).splitlines()] if path else []
    return [line for line in lines if line and not line.startswith("#")]
