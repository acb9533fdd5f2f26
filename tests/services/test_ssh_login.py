"""Logging in to a real sshd in each of the ways that `ssh` offers."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.rigs.sshd import free_port, keygen
from tests.yard import ID, wait_for


@pytest.fixture
def dot_ssh(yard):
    return Path(os.environ["HOME"], ".ssh")


def works(yard, *machines):
    yard.write([""], trainingService={"platform": "remote", "machineList": list(machines)})
    output = yard.run()
    assert [(t["value"], t["service"]) for t in yard.trials()] == [(1, "remote")]
    yard.cli("delete", ID)  # with the same login
    return output.err


def refused(yard, machine):
    yard.write([""], trainingService={"platform": "remote", "machineList": [machine]})
    errors = yard.run(code=1).err
    assert "could not be released" not in errors
    assert not yard.starts()
    yard.cli("delete", ID)
    return errors


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_key_with_a_passphrase(yard, sshd, kind):
    server = sshd()
    server.authorize(key := keygen(yard.root / "locked", "open sesame", kind))
    assert "needs sshPassphrase" in refused(yard, server.machine(sshKeyFile=str(key)))
    assert "wrong sshPassphrase" in refused(yard, server.machine(sshKeyFile=str(key), sshPassphrase="guess"))
    works(yard, server.machine(sshKeyFile=str(key), sshPassphrase="open sesame"))


def test_the_agent_and_default_keys(yard, sshd, dot_ssh, monkeypatch, tmp_path_factory):
    server = sshd()
    machine = server.machine(sshKeyFile=None)
    assert "no key was found" in refused(yard, machine)
    socket = tmp_path_factory.mktemp("a") / "s"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_for(socket.exists)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
            wait_for(lambda: subprocess.run(["ssh-add", "-q", server.key]).returncode == 0)
            works(yard, machine)
        finally:
            agent.kill()
    server.authorize(keygen(dot_ssh / "id_ed25519"))
    works(yard, machine)


def test_a_wrong_login_is_tried_once_and_explained(yard, sshd):
    server = sshd()
    assert "refused the login" in refused(yard, server.machine(sshKeyFile=str(keygen(yard.root / "other"))))
    assert "it takes publickey" in refused(yard, server.machine(password="not taken here"))
    assert server.log.count("Connection closed by authenticating user") <= 2
    yard.write([""], trainingService=server.service({"sshKeyFile": "no/such/key"}))
    assert "no sshKeyFile" in yard.run(code=2).err


def test_a_host_that_cannot_be_reached_fails_the_run_and_leaves_no_lease(yard, sshd):
    assert "Connection refused" in refused(yard, sshd().machine(port=free_port()))


def test_an_alias_through_a_jump_host_that_runs_no_programs(yard, sshd, dot_ssh):
    target, bastion = sshd(), sshd(config="MaxSessions 0\nForceCommand /bin/false")
    (dot_ssh / "config").write_text(f"Include more/*\nHost *\n  User {target.user}\n")
    (dot_ssh / "more").mkdir()
    (dot_ssh / "more" / "lab").write_text(
        f"Host gpu\n  HostName 127.0.0.1\n  Port {target.port}\n  IdentityFile {target.key}\n  ProxyJump gate\n"
        f"Host gate\n  HostName 127.0.0.1\n  Port {bastion.port}\n  IdentityFile {bastion.key}\n"
    )
    works(yard, {"host": "gpu"})
    assert "Accepted publickey" in bastion.log
    bastion.down()
    (yard.stage / "starts").unlink()
    assert f"on the way to {target.user}@127.0.0.1:{target.port}" in refused(yard, {"host": "gpu"})


def test_a_proxy_command(yard, sshd, dot_ssh):
    target, bastion = sshd(), sshd()
    options = (
        f"-F none -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no -q -i {bastion.key} -p {bastion.port}"
    )
    (dot_ssh / "config").write_text(f"Host 127.0.0.1\n  ProxyCommand ssh {options} -W %h:{target.port} 127.0.0.1\n")
    works(yard, target.machine())
    assert "Accepted publickey" in bastion.log


@pytest.mark.parametrize("hashed", [False, True])
def test_a_new_host_key_is_recorded_and_a_changed_one_refused(yard, sshd, dot_ssh, hashed):
    server, known = sshd(), dot_ssh / "known_hosts"
    known.write_text(mine := "# mine")
    assert "Recorded the host key" in works(yard, server.machine())
    assert known.read_text().startswith(f"{mine}\n[127.0.0.1]:{server.port} ssh-ed25519 ")
    if hashed:
        subprocess.run(["ssh-keygen", "-q", "-H", "-f", known], check=True, capture_output=True)
    assert "Recorded" not in works(yard, server.machine())
    server.down()
    keygen(server.host_key)
    server.up()
    (yard.stage / "starts").unlink()
    assert "has changed" in refused(yard, server.machine())
    assert "Accepted" not in server.log


def test_strict_checking_refuses_an_unknown_host(yard, sshd, dot_ssh):
    (dot_ssh / "config").write_text("StrictHostKeyChecking yes\n")
    assert "is unknown" in refused(yard, sshd().machine())


@pytest.mark.parametrize("origin", ["file", "variable"])
def test_a_password_is_written_nowhere_and_resume_reads_it_again(yard, sshd, monkeypatch, origin):
    server = sshd(guest=True)
    secret, gate = server.password, server.home / "gate"
    if origin == "variable":
        monkeypatch.setenv("GPU_PASSWORD", secret)
    yard.service = server.service({"password": secret if origin == "file" else "${env:GPU_PASSWORD}"})
    yard.file("notes.txt", f"the password is {secret}")
    command = f"""env; until [ -e {gate} ]; do sleep 0.02; done; echo 'trialyard: {{"default": 1}}'"""
    yard.write([""], trialCommand=command)
    said = yard.run("--dry-run").out + yard.cli("validate", "exp.yml").out
    run = yard.start()
    yard.wait_states("running")
    said += subprocess.run(["ps", "axww"], capture_output=True, errors="replace").stdout
    run.kill()

    file = (yard.project / "exp.yml").rename(yard.root / "away.yml")
    monkeypatch.delenv("GPU_PASSWORD", raising=False)
    for command in ("resume", "stop", "cleanup"):
        errors = yard.cli(command, ID, code=2).err
        assert ("exp.yml" if origin == "file" else "GPU_PASSWORD") in errors
        assert f"still held, and may be running trials: remote 127.0.0.1:{server.port}" in errors
    file.rename(yard.project / "exp.yml")
    monkeypatch.setenv("GPU_PASSWORD", secret)

    gate.touch()
    said += run.text + yard.cli("resume", ID).err + yard.cli("export", ID).out + yard.cli("status", ID).out
    assert [(t["value"], t["attempts"]) for t in yard.trials()] == [(1, 1)]
    assert "notes.txt (holds a secret)" in said
    assert secret not in said
    files = [path for folder in (yard.home, server.home) for path in folder.rglob("*") if path.is_file()]
    assert any(path.name == "actor.py" for path in files)
    assert not [path for path in files if secret.encode() in path.read_bytes()]
    assert (server.home / ".trialyard").stat().st_mode & 0o077 == 0


def test_a_wrong_password_is_refused(yard, sshd):
    assert "Tried: the password" in refused(yard, sshd(guest=True).machine(password="a wrong guess"))


def test_doctor_says_what_to_fix_on_each_machine(yard, sshd):
    server = sshd()
    machines = [
        server.machine(),
        server.machine(port=free_port()),
        server.machine(sshKeyFile=str(keygen(yard.root / "other"))),
        server.machine(pythonPath="/no/such/env/bin"),
        server.machine(workingDirectory="/proc/nowhere"),
    ]
    yard.write([""], trainingService={"platform": "remote", "machineList": machines})
    lines = yard.cli("doctor", "exp.yml", code=1).out.splitlines()
    problems = [line for line in lines if " problem " in line]
    assert [line.split()[2] for line in lines[1:7]] == ["reach", "login", "python", "command", "gpus", "disk"]
    for line, words in zip(problems, ["refused", "sshKeyFile", "pythonPath", "workingDirectory"], strict=True):
        assert words in line
    assert not yard.home.exists()
