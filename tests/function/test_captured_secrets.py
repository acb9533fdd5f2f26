"""A function must not take a secret with it into function.pickle."""

import functools
import os
from argparse import Namespace
from collections import OrderedDict, namedtuple

import pytest

from trialyard import tune
from trialyard.errors import InputError
from trialyard.function.packing import pack

S = "q7Zx81mPw4Lk0bT5"
HF, HEX = f"hf_{S}{S}", "0123456789abcdef" * 2 + "01234567"


def defined(body, **variables):
    """As in a script or a notebook."""
    script = {"__name__": "__main__", "os": os, "functools": functools, **variables}
    exec(body, script)
    return script["f"]


@pytest.mark.parametrize(
    ("body", "variables", "named"),
    [
        ("def f(p): return mine", {"mine": S + "env"}, r"`mine`, that holds the value of \$WANDB_API_KEY"),
        ("def f(p): return g()\ndef g(): return all_", {"all_": [{"a": S + "env"}]}, "`all_`"),
        (f"def f(p): return '{S}env'", {}, r"a constant that holds the value of \$WANDB_API_KEY"),
        ("def f(p): return HF_TOKEN", {"HF_TOKEN": S}, "`HF_TOKEN`"),
        ("f = (lambda password: lambda p: password)('swordfish')", {}, "`password`"),
        ("def f(p, api_key=k): pass", {"k": S}, "`api_key`"),
        ("def f(p): return args", {"args": Namespace(lr=1, hf_token=S)}, "`hf_token`"),
        ("def f(p): return db", {"db": f"postgres://me:{S}@db"}, "`db`"),
        ("f = functools.partial(lambda p, **more: 1, token=k)", {"k": S}, "`token`"),
        ("def f(p): return c", {"c": {"Authorization": f"Bearer {S}"}}, "`Authorization`"),
        ("def f(p): return c", {"c": {"db": f"postgres://me:{S}@db"}}, "`db`"),
        ("def f(p): return c", {"c": {"log": {"wandb_key": HEX}}}, "`wandb_key`"),
        ("def f(p): return wandb_key", {"wandb_key": HEX}, "`wandb_key`"),
        ("def f(p): return c", {"c": OrderedDict(HF_TOKEN=S)}, "`HF_TOKEN`"),
        ("def f(p): return c", {"c": ["--hf-token", S]}, "`--hf-token`"),
        ("def f(p): return c", {"c": Namespace(hf=HF)}, "`hf`"),
        ("def f(p): return c", {"c": [[HF]]}, "`c`"),
        ("def f(p): return c", {"c": namedtuple("Login", "api_key")(S)}, "`api_key`"),
        ("class C:\n api_key = k\n def __call__(self, p): pass\nf = C()", {"k": S}, "`api_key`"),
        ("f = functools.partial(lambda k, p: 1, k)", {"k": HF}, "`its arguments`"),
        (f"def f(p): login(token='{HF}')", {}, "a constant that holds a secret.*If it is no secret"),
    ],
)
def test_a_captured_secret_is_refused_by_its_name(yard, monkeypatch, body, variables, named):
    monkeypatch.setenv("WANDB_API_KEY", S + "env")
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # it quotes the body
    with pytest.raises(InputError, match=named) as refusal:
        tune(defined(body, **variables), {"x": {"_type": "choice", "_value": [1]}})
    assert S not in str(refusal.value)
    assert not yard.home.exists()


@pytest.mark.parametrize(
    "variables",
    [
        {"METRIC_KEY": "metrics/mAP50-95", "S3_KEY": "data/imagenet1k/train-00001.tar", "low_pass": "butter4th"},
        {"cache_key": HEX, "scene_token": HEX, "samples": [{"token": HEX, "sample_token": HEX}]},
        {"rows": [{"password": "dragon1", "strength": 0}], "columns": {"password": ["dragon1"]}},
    ],
)
def test_settings_and_data_with_such_names_are_taken(variables):
    assert pack(defined(f"def f(p): return {', '.join(variables)}", **variables), ["loss"], {}).data


def test_what_is_no_captured_secret_is_taken(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", S)
    monkeypatch.setenv("PGPASSWORD", "postgres")
    data = {"token": "the", "key": "a3f9c2d1e4b5a3f9", "pad_token": "<pad>", "user": "postgres", "passes": "forward"}
    body = "def f(p): return os.environ['WANDB_API_KEY'], p.api_key, rows, token, key, pad_token, user, passes"
    assert S.encode() not in pack(defined(body, rows=[data], api_key=S, **data), ["loss"], {}).data
