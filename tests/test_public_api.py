"""Every Python name that the manual shows can be imported, and so can those that the last release's showed."""

import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import trialyard

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("training_services/*/*.md")]
ENTRY_POINT_GROUPS = {"trialyard.adapters", "trialyard.services", "trialyard.stoppers", "trialyard.tuners"}

# What the manual of release 03d26d6 shows. A name leaves this list only with an upgrade step in CHANGELOG.md.
RELEASED = {
    "trialyard": "InputError TrialyardError Result tune models",
    "trialyard.Experiment": "from_file open run resume update stop result",
    "trialyard.Search": "ask tell report exclude best front trials",
    "trialyard.trial": "params report output_dir",
    "trialyard.compat.nni": "Experiment ExperimentConfig RunMode",
    "trialyard.search.base": "Tuner Tuner.Args Tuner.choose Tuner.suggest Stopper",
    "trialyard.services.base": "Service",
    "trialyard.services.base.Service": "plan acquire status connect release stamped renew",
}


def shown_in(text):
    imports = re.findall(r"^from (trialyard[\w.]*) import ([\w, ]+)", text, re.MULTILINE)
    imported = {f"{module}.{name.strip()}" for module, names in imports for name in names.split(",")}
    return imported | set(re.findall(r"(?:[`=] ?|-m )(trialyard(?:\.\w+)+)[`( ]", text)) - ENTRY_POINT_GROUPS


def missing(names):
    def exists(name):
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            return False
        return True

    return sorted(name for name in names if not exists(name))


def test_the_names_in_the_manual_exist():
    shown = {name for page in PAGES for name in shown_in(page.read_text())}
    assert {"trialyard.Experiment.from_file", "trialyard.search.base.Tuner"} <= shown
    # To get a callback would import its framework. Their own tests do that.
    assert missing(shown - {f"trialyard.callbacks.{name}" for name in trialyard.callbacks.__all__}) == []


def test_the_released_names_exist():
    assert missing(f"{home}.{name}" for home, names in RELEASED.items() for name in names.split()) == []


def test_the_page_lists_all_that_the_package_exports():
    assert {f"trialyard.{name}" for name in trialyard.__all__} <= shown_in((ROOT / "docs/api.md").read_text())


def test_dir_lists_the_public_names_and_loads_none_of_them():
    script = "import sys, trialyard; print(*dir(trialyard)); print(*[m for m in sys.modules if 'trialyard' in m])"
    names, loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).splitlines()
    public = {name for name in names.split() if not name.startswith("__")}
    assert public == {*trialyard.__all__, "callbacks", "optuna", "sklearn", "trial"}
    assert [name for name in loaded.split() if name.startswith("trialyard")] == ["trialyard"]
