import re
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("page", "is_good"),
    [
        ("optuna.md", lambda names: names["study"].best_value < 0.1),
        ("scikit-learn.md", lambda names: names["search"].best_score_ > 0.9),
    ],
)
def test_the_manuals_example(page, is_good):
    text, names = (Path(__file__).parents[2] / "docs" / page).read_text(), {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    assert is_good(names)
