"""The manual's links lead somewhere, and its first example and the shipped experiments work."""

import re
import shlex
from pathlib import Path

import pytest

from trialyard.cli.main import COMMANDS, parser_of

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


def usages():
    """Each usage in the manual's table of commands, such as `logs ID TRIAL [-f]`, as its command and its options."""
    table = (ROOT / "docs/running.md").read_text().partition("| Command | Does |\n|---|---|\n")[2].partition("\n\n")[0]
    for row in table.splitlines():
        shown, explanation = row.strip("| ").split(" | ")
        assert explanation
        for usage in re.findall("`(.*?)`", shown):
            yield re.match(r"[a-z-]+( [a-z]+\b(?!\\))?", usage)[0], options_in(usage)


def options_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


def options_of(command):
    """For each of its options, the ways to spell it."""
    return [set(action.option_strings) for action in parser_of(command)._actions if action.option_strings]


WITH_OPTIONS = [command for command, (_, options, _) in COMMANDS.items() if options]


def test_every_command_is_in_the_manuals_table_and_nothing_else_is():
    assert {command for command, _ in usages()} == set(COMMANDS)


@pytest.mark.parametrize("command", WITH_OPTIONS)
def test_the_manual_and_a_command_agree_on_its_options(command):
    known = options_of(command)
    in_table = set().union(*(options for name, options in usages() if name == command))
    assert in_table - set().union(*known) == set()
    mentioned = options_in("".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md"))
    assert [spellings for spellings in known if not spellings & mentioned] == []


def test_the_readmes_example(yard):
    readme = ROOT / "README.md"
    yard.file("exp.yml", blocks(readme, "yaml")[0])
    yard.file("train.py", f"import sys\nloss = float(sys.argv[2]) * int(sys.argv[4])\n{blocks(readme, 'python')[0]}")
    for line in blocks(readme, "sh")[2].splitlines():
        yard.cli(*shlex.split(line, comments=True)[1:])
    assert len((yard.project / "trials.csv").read_text().splitlines()) == 21


# The models and the suites have tests of their own.
SHIPPED = [file for file in sorted(ROOT.glob("experiments/*/*.yml")) if file.parent.name not in ("models", "suites")]


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.parent.name)
def test_shipped_experiments(yard, file):
    yard.cli("run", file, "--id", "shipped", "--set", "maxTrialNumber=1")
    assert yard.states("shipped") == ["succeeded"]
