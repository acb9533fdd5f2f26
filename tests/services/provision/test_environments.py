"""Environments as the real pip and the real uv build them."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.rigs.packages import bare_python, find_uv, give_pip, preinstall, wheel
from tests.yard import wait_for
from trialyard.runner.provision import environments
from trialyard.runner.provision.cache import Cache
from trialyard.runner.provision.progress import Progress
from trialyard.services.provision.provisions import Provisions
from trialyard.spec.sections import LocalSection

# A project whose build needs no other package, so that no index has to hold setuptools.
BACKEND = """
import os, zipfile

def build_editable(folder, *_, **__):
    info = "mine-1.dist-info/"
    with zipfile.ZipFile(os.path.join(folder, "mine-1-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("mine.pth", os.path.realpath("src"))
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\nRequires-Dist: helper\\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(info + "RECORD", "")
    return "mine-1-py3-none-any.whl"
"""
PYPROJECT = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"


class Worker:
    def __init__(self, folder, index, installer):
        self.folder, self.said = folder, []
        self.python = bare_python(folder / "image")
        if installer == "uv":
            (self.python / "uv").symlink_to(find_uv())
        else:
            give_pip(self.python)
        (folder / "pip.conf").write_text(f"[global]\nindex-url = http://{index.address}/\n")
        self.env = {"PATH": str(self.python), "HOME": str(folder), "PIP_CONFIG_FILE": str(folder / "pip.conf")}
        self.cache = Cache(str(folder / "experiment"))

    def build(self, code, experiment="experiment"):
        """Returns the variables of its trials."""
        section = LocalSection(requirements=str(code / "requirements.txt"), trial_code_directory=str(code))
        provisions, root = Provisions(section, SimpleNamespace()), str(self.folder / experiment)

        def hear(doing, awaited):
            self.said.append(doing)
            provisions.store(awaited, root)

        requirements = provisions.settings["provision"]["requirements"]
        builder = environments.Builder(self.cache, requirements, str(code), self.env, Progress(hear))
        return environments.activated(self.env, builder.environments(root))


@pytest.fixture
def make_worker(tmp_path, index, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return lambda installer: Worker(tmp_path, index, installer)


def output(env, *argv):
    return subprocess.check_output(argv, env=env, text=True, cwd="/").strip()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_two_runners_build_once_on_top_of_the_images_packages(tmp_path, index, make_worker, installer):
    worker = make_worker(installer)
    for name, version in (("cudatorch", "2.0+cu121"), ("outdated", "1.0")):
        preinstall(worker.python, wheel(tmp_path / "shelf", name, version))
    index.add("cudatorch", "3.0")
    index.add("outdated", "2.0")
    index.add("trainer", requires=["cudatorch>=2"])
    (tmp_path / "requirements.txt").write_text("trainer\noutdated>1\n")
    index.gate.clear()
    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(worker.build, tmp_path) for _ in range(2)]
        wait_for(lambda: "waiting for another runner to install requirements.txt" in worker.said)
        index.gate.set()
    env = builds[0].result()
    assert builds[1].result() == env
    assert [text for text in worker.said if " with " in text] == [f"installing requirements.txt with {installer}"]
    assert {name.partition("-")[0] for name in index.downloads} == {"trainer", "outdated"}
    versions = "import cudatorch, outdated; print(cudatorch.VERSION, outdated.VERSION)"
    assert output(env, "python3", "-c", versions) == "2.0+cu121 2.0"
    assert output(worker.env, "python3", "-c", versions) == "2.0+cu121 1.0"
    assert output(env, "trainer-says") == output(env, "cudatorch-says") == env["VIRTUAL_ENV"]
    if installer == "uv":  # What a trial installs there does not reach the next experiment.
        preinstall(Path(env["VIRTUAL_ENV"], "bin"), wheel(tmp_path / "shelf", "cudatorch", "0.1"))
        assert output(worker.build(tmp_path), "python3", "-c", versions) == "2.0+cu121 2.0"


def test_an_editable_project_follows_the_code_and_its_dependencies_are_installed_once(tmp_path, index, make_worker):
    worker = make_worker("uv")
    index.add("helper")
    for version in "12":
        code = tmp_path / f"code {version}"
        (code / "src").mkdir(parents=True)
        files = {"requirements.txt": "-e .", "pyproject.toml": PYPROJECT, "backend.py": BACKEND}
        for name, text in (files | {"src/mine.py": f"import helper\nprint({version})"}).items():
            (code / name).write_text(text)
        index.downloads.clear()
        env = worker.build(code, f"experiment-{version}")
        assert output(env, "python", "-c", "import mine") == version
        assert output(env, "helper-says") == env["VIRTUAL_ENV"]
        assert bool(index.downloads) == (version == "1")


def test_old_environments_and_killed_builds_are_pruned(tmp_path):
    cache = Cache(str(tmp_path / "experiment"))
    folder = tmp_path / cache.subfolder("environments")
    for name in ("used", "old", "building", "killed"):
        (folder / name).mkdir()
    for name in ("used", "old"):
        (folder / name / environments.READY).touch()
    for name in ("used", f"old/{environments.READY}", "killed"):
        os.utime(folder / name, (1, 1))
    environments.prune(cache)
    assert sorted(os.listdir(folder)) == ["building", "used"]
