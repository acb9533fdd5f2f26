import math

import pytest

from trialyard.errors import InputError
from trialyard.spec.constraints import Constraint

VALUES = {"a": 2, "b": 0.1, "lambda": 3, "opt.lr": 0.5, "val/acc": 0.9, "kind": "a and b", "on": True, "no": None}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("a * lambda <= 6", True),
        ("1 < a < 2", False),
        ("b + 0.2 == 0.3 and b * 3 <= 0.3", True),
        ("-a ** 2 // 3 % 5 == 3", True),
        ("opt.lr > 1e-3 AND `val/acc` >= .9", True),
        ("max(a, lambda, 1) == log2(8)", True),
        ("kind == 'a and b' and not (on == false)", True),
        ("a in [1, 3] or kind not in ('x', 'y')", True),
        ("no == null and on", True),
        ("a > 1\nand a < 3", True),
        ("a / 0 > 1", False),
        ("9 ** 9 ** 9 ** 9 > 1", False),
        ("kind * 999999999 == 1", False),
        ("a == 2 or a / 0 > 1", True),
        ("missing > 1 or a == 2", True),
        ("missing > 1 and a == 3", False),
    ],
)
def test_verdicts(text, holds):
    assert Constraint(text).check(VALUES)[0] is holds


def test_a_missing_name_leaves_it_open():
    assert Constraint("missing > 1 and a == 2").check(VALUES) is None


def test_the_margin_says_how_far_off_it_is():
    assert Constraint("a <= 5").check(VALUES) == (True, -3)
    assert Constraint("0 < a and lambda >= 7").check(VALUES) == (False, 4)
    assert not Constraint("a < 5").check({"a": math.nan})[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a = 1", "not an expression"),
        ("a is 1", "not an expression"),
        ("", "not an expression"),
        ("a + 1", "needs a comparison"),
        ("sqr(a) > 1", "Did you mean 'sqrt'"),
        ("min(a) > 1", "two or more"),
        ("open('f') == 1", "no function 'open'"),
        ("a[0] > 1", "outside the grammar"),
        ("a & 1 == 1", "outside the grammar"),
        ("'x'.upper() == 'X'", "outside the grammar"),
        ("-" * 500 + "a > 1", "nested too deeply"),
        ("a > 1 and " * 200 + "a > 1", "1000 characters"),
    ],
)
def test_what_is_outside_the_grammar_is_refused(text, words):
    with pytest.raises(InputError, match=words) as error:
        Constraint(text, ("constraints", 0))
    assert error.value.key == ("constraints", 0)
