"""The race of a stored experiment: its plan is one of the store's facts, and its runs are among the trials."""

from trialyard.search.confirming.confirmation import Confirmation
from trialyard.search.confirming.plan import Plan
from trialyard.search.confirming.race import goal_of
from trialyard.spec.search import SearchSpec
from trialyard.store.reader import Reader

FACT = "confirm"


def plan_in(store: Reader) -> Plan | None:
    fields = store.fact(FACT)
    return Plan(**fields) if fields else None


def confirmation_in(spec: SearchSpec, store: Reader) -> Confirmation | None:
    """None if `confirm` has not been run, or only for another objective or other metric constraints."""
    plan = plan_in(store)
    if plan is None or plan.goal != goal_of(spec):
        return None
    return Confirmation.of(spec, plan, plan.race_of(spec, store.numbered(plan.candidates), store.confirming_runs()))
