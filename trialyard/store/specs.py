"""The spec of a stored experiment."""

from collections.abc import Sequence

from trialyard.spec.experiment import Spec
from trialyard.spec.load import Loaded, load_changed, load_stored
from trialyard.store.reader import Reader


def stored(store: Reader, settings: Sequence[str] = ()) -> Loaded:
    """To be run, or changed."""
    return load_changed(store.fact("spec"), settings)


def spec_of(store: Reader) -> Spec:
    """To be looked at."""
    return load_stored(store.fact("spec"))
