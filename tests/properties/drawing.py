"""What the property tests share. TRIALYARD_TEST_EXAMPLES=5000 makes them thorough."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

examples = settings(
    max_examples=int(os.environ.get("TRIALYARD_TEST_EXAMPLES", 40)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

ODD = [*"\0\t\n\r \x1b\x85\xa0\u2028\ufeff\udc80é²٣İ\U0001f600\\'\"`$#{}[](),:;=-+*/<>|&!%@~?._", "9" * 5000]
TEXT = st.text("ab1 \t\n'\"\\$`{}#:=-+@,;*é\U0001f600", max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT
DATA = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3), max_leaves=8
)


def soup(*words):
    """Text from a grammar's own words and awkward characters. It gets much further into a parser than noise does."""
    word = st.sampled_from(words)
    return st.lists(st.one_of(word, word.map(str), word.map("{} ".format), st.sampled_from(ODD)), max_size=14).map(
        "".join
    )


@st.composite
def damaged(draw, sample, pieces):
    """Text or bytes that were sound, with a few stretches replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(sample)))
        sample = sample[:start] + draw(pieces) + sample[start + draw(st.integers(0, 8)) :]
    return sample


@st.composite
def chunked(draw, data):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=8)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True) if start < end]
