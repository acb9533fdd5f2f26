"""The spec of a stored experiment."""

from collections.abc import Sequence

from trialyard.spec.experiment import Spec
from trialyard.spec.load import Loaded, load_changed, load_stored
from trialyard.store.reader import Reader


def stored(store: Reader, settings: Sequence[str] = ()) -> Loaded:
    """Loads it with all checks, to run or change the experiment."""
    return load_changed(store.fact("spec"), settings)


def spec_of(store: Reader) -> Spec:
    """Loads it without the checks that depend on this machine, to look at the experiment."""
    return load_stored(store.fact("spec"))
