"""Works out from `after`, `needs` and `wave` which runs wait for which, and lists them in that order."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from trialyard.errors import did_you_mean
from trialyard.spec.suite import Run, run_id
from trialyard.suites.model import Entry
from trialyard.suites.runs import Draft


def matches(pattern: str, run: Draft | Run) -> bool:
    """Whether a name or a shell pattern matches the run or its entry, in any letter case."""
    return any(fnmatchcase(name, pattern.lower()) for name in _names(run))


def _names(run: Draft | Run) -> set[str]:
    return {run.name.lower(), run.entry.lower(), run_id(run.name, run.channel).lower()}


def _finder(drafts: Sequence[Draft]) -> Callable[[str], list[Draft]]:
    """Gives the drafts that a pattern matches. A plain name is looked up, as thousands of runs may each have one."""
    by_name: dict[str, list[Draft]] = defaultdict(list)
    for draft in drafts:
        for name in _names(draft):
            by_name[name].append(draft)

    @functools.cache
    def find(pattern: str) -> list[Draft]:
        if set(pattern).isdisjoint("*?["):
            return by_name[pattern.lower()]
        return [draft for draft in drafts if matches(pattern, draft)]

    return find


def no_match(pattern: str, runs: Iterable[Draft | Run]) -> str:
    names = [name for run in runs for name in (run.entry, run.name)]
    hint = did_you_mean(pattern, names, "See: trialyard suite plan" if len(set(names)) > 10 else "")
    return f"no entry or run is called '{pattern}'.{hint}"


def ordered(built: Sequence[tuple[Draft, Run, Entry]], drafts: Sequence[Draft]) -> list[Run]:
    """The enabled runs of one channel with their edges, in the file's order as far as those allow."""
    find = _finder(drafts)
    waiting = {run.id: (draft, _with_edges(draft, run, entry, drafts, find), entry) for draft, run, entry in built}
    done: dict[str, Run] = {}
    for first in waiting:
        path = [first]
        while path and first not in done:
            draft, run, entry = waiting[path[-1]]
            before = [other for other in run.after + run.needs if other in waiting]
            if (other := next((other for other in before if other not in done), None)) is None:
                done[path.pop()] = _finished(draft, run, entry, [done[other] for other in before])
            elif other in path:
                circle = " -> ".join([*path[path.index(other) :], other])
                key = "after" if other in run.after else "needs"
                raise draft.written.error(f"these wait for each other: {circle}. Remove one of the edges.", (key,))
            else:
                path.append(other)
    return list(done.values())


def _with_edges(
    draft: Draft, run: Run, entry: Entry, drafts: Sequence[Draft], find: Callable[[str], list[Draft]]
) -> Run:
    edges: dict[str, list[str]] = {"after": [], "needs": []}
    for key, found in edges.items():
        for pattern in getattr(entry, key):
            named = find(pattern)
            if not named:
                raise draft.written.error(no_match(pattern, drafts), (key,))
            # A pattern may also match the run itself, which is ignored. If it matches nothing else, that is a cycle.
            others = [other for other in named if other is not draft] or named
            found += [run_id(other.name, other.channel) for other in others]
    needs = list(dict.fromkeys(edges["needs"]))
    return run.model_copy(
        update={"needs": needs, "after": [x for x in dict.fromkeys(edges["after"]) if x not in needs]}
    )


def _finished(draft: Draft, run: Run, entry: Entry, before: list[Run]) -> Run:
    enabled = {other.id for other in before}
    last = max(before, key=lambda other: other.wave, default=None)
    if last and entry.wave and entry.wave < last.wave:
        raise draft.written.error(
            f"{run.id} is in wave {entry.wave}, but waits for {last.id} of wave {last.wave}. Move one of them.",
            ("wave",),
        )
    lacking = next((other for other in run.needs if other not in enabled), None)
    update = {
        "wave": entry.wave or (last.wave if last else 1),
        "after": [other for other in run.after if other in enabled],
        "needs": [other for other in run.needs if other in enabled],
        "skip": run.skip or (lacking and f"needs {lacking}, which is not enabled"),
    }
    return run.model_copy(update=update)
