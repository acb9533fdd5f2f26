"""Tiny Python packages, an index that serves them and counts its requests, and a Python that has no pip."""

import base64
import functools
import http.server
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

INSTALLERS = Path(__file__).parents[2] / ".venv-installer"  # scripts/env.sh puts uv and pip there.


def wheel(folder, name, version="1.0", requires=()):
    """Its module has VERSION, and its console script NAME-says prints the Python that runs it."""
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {one}\n" for one in requires)
    files = {
        f"{name}.py": f"import sys\nVERSION = {version!r}\ndef main():\n    print(sys.prefix)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name}-says = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(zipfile.ZipInfo(file), text)
    return path


def bare_python(folder):
    """A folder for PATH, with a python3 that has no packages, no pip and, like Debian's, no ensurepip."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site_folder(folder) / "no_ensurepip.pth").write_text("import sys; sys.modules['ensurepip'] = None\n")
    return folder / "bin"


def preinstall(python_folder, path):
    """As an image's maker would have, with the console script naming that Python."""
    name = path.name.partition("-")[0]
    with zipfile.ZipFile(path) as archive:
        archive.extractall(site_folder(python_folder.parent))
    script = python_folder / f"{name}-says"
    script.write_text(f"#!{python_folder}/python\nfrom {name} import main\nmain()\n")
    script.chmod(0o755)


def site_folder(environment):
    return next(Path(environment).glob("lib/*/site-packages"))


def find_uv():
    return shutil.which("uv", path=INSTALLERS / "bin") or pytest.skip("needs uv: run scripts/test")


def give_pip(python_folder):
    """It is quicker than the manager's pip, which is compiled for each build."""
    pip = next(INSTALLERS.glob("lib/*/site-packages/pip"), None) or pytest.skip("needs pip: run scripts/test")
    (site_folder(python_folder.parent) / "pip").symlink_to(pip)


class Index:
    """A package index on loopback. While `gate` is closed, it holds back every wheel."""

    def __init__(self, folder, login=None):
        self.folder = folder
        self.downloads = []
        self.gate = threading.Event()
        self.gate.set()
        index = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def do_GET(self):
                if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                    return self.send_error(401)
                if self.path.endswith(".whl"):
                    index.downloads.append(self.path.rpartition("/")[2])
                    index.gate.wait()
                return super().do_GET()

            def end_headers(self):
                self.send_header("Cache-Control", "no-store")
                super().end_headers()

            def log_message(self, *_):
                pass

        folder.mkdir()
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        self._server.handle_error = lambda *_: None  # Tests kill installers in the middle of a request.
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def add(self, name, version="1.0", requires=()):
        return wheel(self.folder / name, name, version, requires)

    def close(self):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()
