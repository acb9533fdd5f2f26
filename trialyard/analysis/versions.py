"""The best trial of each version of the code, as results of different code may not be comparable."""

from itertools import compress
from typing import NamedTuple

from trialyard.analysis.ranking import Stored
from trialyard.analysis.readings import valued_attempt
from trialyard.search.ranking import Ranking
from trialyard.search.settings import Outcome
from trialyard.spec.leases import CodeVersion
from trialyard.spec.records import Trial
from trialyard.spec.search import SearchSpec
from trialyard.store.reader import Reader
from trialyard.store.scanner import MARKS, Scanner


class VersionBest(NamedTuple):
    version: CodeVersion | None  # None for trials that ran before versions were stored
    trials: int  # that gave a result with it
    best: Trial


def best_of_each(spec: SearchSpec, store: Reader) -> list[VersionBest]:
    """Oldest first. Empty unless trials that rank ran different versions."""
    if store.count_code_versions() < 2:
        return []
    scanner = Scanner.over(store)
    basics = scanner.basics(len(spec.objective))
    hashes = list(scanner.column("code_hash", basics.sequence[-1]))
    tries = list(scanner.column("attempts", basics.sequence[-1]))
    for row in [row for row, count in enumerate(tries) if count > 1]:  # Its value may be from an earlier attempt.
        version = _version_of(store, basics.sequence[row])
        hashes[row] = version.hash if version else None
    takes_part = [(mark.has_values or spec.repeats > 1) and not mark.excluded for mark in MARKS]
    eligible = [count > 0 and takes_part[mark] for count, mark in zip(tries, basics.marks, strict=True)]
    found = []
    for wanted in dict.fromkeys(compress(hashes, eligible)):
        rows = Stored(scanner, basics, [ok and name == wanted for ok, name in zip(eligible, hashes, strict=True)])
        if best := Ranking(spec, rows).best():
            found.append(VersionBest(_version_of(store, rows.sequence[0]), rows.outcomes.count(Outcome.RESULT), best))
    return found if len(found) > 1 else []


def _version_of(store: Reader, sequence: int) -> CodeVersion | None:
    attempt = valued_attempt(store, store.trial(str(sequence)))
    return attempt.code if attempt else None
