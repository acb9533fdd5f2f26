"""Secrets that a trial prints."""

import itertools

import pytest

from tests.yard import ID
from trialyard.runner.secrets.masking import Masker, of_environment


def test_a_secret_is_masked_wherever_the_stream_is_cut():
    env = {"A": "abcabc", "B": "abcabc-more", "C": "two\nlines\n", "SHORT": "ab"}
    values = of_environment(env, [*env, "UNSET"]).values
    text = b"ab abcabcabcabc-more two\nlines abcabc-mo abcab"
    for first, second in itertools.combinations_with_replacement(range(len(text) + 1), 2):
        masker = Masker(values)
        pieces = [masker.feed(piece) for piece in (text[:first], text[first:second], text[second:])]
        assert b"".join(pieces) + masker.finish() == b"ab ****** *** ***-mo abcab"
    assert Masker(values).feed(b"a prompt: ") == b"a prompt: "


@pytest.mark.parametrize("keys", [{}, {"launch": {"mode": "local"}}])
def test_a_printed_secret_is_stored_nowhere(yard, monkeypatch, keys):
    monkeypatch.setenv("MY_PASSWORD", "swordfish-two")
    monkeypatch.setenv("DATA", "/some/folder")
    env = {"API_TOKEN": "swordfish-one", "URL": "x://me:${env:MY_PASSWORD}@db", "DATA": "${env:DATA}"}
    command = 'echo "$API_TOKEN $MY_PASSWORD $DATA"; printf %s "$URL sword" >&2; exit 1'
    yard.write([""], env=env, trialCommand=command, **keys)
    yard.run("--no-ui", code=1)
    assert "*** *** /some/folder" in yard.cli("logs", ID, 0).out
    assert yard.trials()[0]["reason"].endswith(": *** sword")
    assert [path for path in yard.home.rglob("*") if path.is_file() and b"swordfish" in path.read_bytes()] == []
