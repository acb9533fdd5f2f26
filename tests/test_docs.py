"""The manual's links lead somewhere, and its first example and the shipped experiments work."""

import re
import shlex
from pathlib import Path

import pytest

from trialyard.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [page for pages in ("*.md", "docs/*.md", "training_services/*/*.md") for page in sorted(ROOT.glob(pages))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_command_is_in_the_manual():
    manual = (ROOT / "docs/running.md").read_text()
    assert [command for command in COMMANDS if not re.search(rf"`{command}\b", manual)] == []


def test_the_readmes_example(yard):
    readme = ROOT / "README.md"
    yard.file("exp.yml", blocks(readme, "yaml")[0])
    yard.file("train.py", f"import sys\nloss = float(sys.argv[2]) * int(sys.argv[4])\n{blocks(readme, 'python')[0]}")
    for line in blocks(readme, "sh")[1].splitlines():
        yard.cli(*shlex.split(line, comments=True)[1:])
    assert len((yard.project / "trials.csv").read_text().splitlines()) == 21


# The models and the suites have tests of their own.
SHIPPED = [file for file in sorted(ROOT.glob("experiments/*/*.yml")) if file.parent.name not in ("models", "suites")]


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.parent.name)
def test_shipped_experiments(yard, file):
    yard.cli("run", file, "--id", "shipped", "--set", "maxTrialNumber=1")
    assert yard.states("shipped") == ["succeeded"]
