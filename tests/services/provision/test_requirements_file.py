"""What a worker is told to install, for the files that people write."""

import pytest

from tests.rigs.packages import wheel
from trialyard.errors import InputError
from trialyard.services.provision.requirements import RequirementsFile


def read(folder, files, given=()):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return RequirementsFile(folder / next(iter(files)), folder, given)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_includes_comments_and_continued_lines(tmp_path, encoding, newline):
    text = "# é\n-r more/base.txt\ntrialyard==1.0\n\nb==1 \\\n  --hash=sha256:00 # why\nc @ git+ssh://git@host/c.git#egg=c\n"
    files = {"r.txt": text.replace("\n", newline).encode(encoding), "more/base.txt": "a\n--constraint='pins 1.txt'"}
    found = read(tmp_path, files | {"more/pins 1.txt": "a<2"})
    assert found.lines == ["a", "b==1   --hash=sha256:00", "c @ git+ssh://git@host/c.git#egg=c"]
    assert (found.constraints, found.secret_files) == (["a<2"], [])


def test_local_wheels_travel_and_local_projects_come_from_the_code(tmp_path):
    path = wheel(tmp_path / "my dist", "a")
    lines = [f"./my dist/{path.name}[x]; os_name == 'posix'", f"a[x] @ {path.as_uri()}", "-f my dist", "-e .[train]"]
    lines += ["./libs/b", "-f /on/the/worker", "b>1; platform_version != 'a/b'"]
    found = read(tmp_path, {"r.txt": "\n".join(lines), "libs/b/setup.py": ""})
    assert found.lines == [
        f"./files/file-0/{path.name}[x] ; os_name == 'posix'",
        f"./files/file-1/{path.name}[x]",
        "--find-links ./files/folder-2",
        "-e ./projects/0[train]",
        "./projects/1",
        *lines[-2:],
    ]
    assert found.files[f"folder-2/{path.name}"] == str(path)
    assert [place for place, _ in found.projects] == [".", "libs/b"]


def test_logins_leave_the_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("HERE", "t0ken")
    monkeypatch.setenv("IN_ENV", "unused")
    files = {"r.txt": "-r a.txt\nb @ https://${HERE}@host/b.zip\nc @ https://${IN_ENV}:${THERE}@host/c.zip"}
    found = read(tmp_path, files | {"a.txt": "-i https://me:p@ss@host/simple"}, given=["IN_ENV"])
    assert list(found.logins.values()) == ["me", "p@ss", "t0ken"]
    user, password, token = (f"${{{name}}}" for name in found.logins)
    assert found.lines == [
        f"-i https://{user}:{password}@host/simple",
        f"b @ https://{token}@host/b.zip",
        "c @ https://${IN_ENV}:${THERE}@host/c.zip",
    ]
    assert found.secret_files == [tmp_path / "a.txt"]


PROJECT = "[build-system]\nrequires = []\n[project]\nname = 'p'\n"


@pytest.mark.parametrize(
    ("files", "lines"),
    [
        ({"pyproject.toml": f"{PROJECT}dependencies = ['a>1', 'b']"}, ["a>1", "b"]),
        ({"pyproject.toml": f"{PROJECT}dependencies = ['a']", "src/p.py": ""}, ["-e ./projects/0"]),
        ({"pyproject.toml": f"{PROJECT}dynamic = ['dependencies']"}, ["-e ./projects/0"]),
    ],
)
def test_pyproject(tmp_path, files, lines):
    assert read(tmp_path, files).lines == lines


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"r.txt": "-r absent.txt"}, "cannot read .*absent.txt"),
        ({"r.txt": "-r r.txt"}, "includes itself"),
        ({"r.txt": "./absent.whl"}, "names absent.whl, which is not in"),
        ({"r.txt": "-e .."}, "outside the code directory"),
        ({"r.txt": b"caf\xe9"}, "not UTF-8"),
        ({"environment.yml": "dependencies:\n  - numpy=2"}, "For a conda environment"),
        ({"pyproject.toml": "[project"}, "not valid TOML"),
        ({"pyproject.toml": "[tool.ruff]"}, r"no \[project\] table"),
        ({"pyproject.toml": f"{PROJECT}dependencies = ['A_b']\n[tool.uv.sources]\na-b = {{}}"}, "uv export"),
    ],
)
def test_what_could_not_be_installed_is_refused(tmp_path, files, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, files)
