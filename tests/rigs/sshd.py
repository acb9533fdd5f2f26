"""A real OpenSSH server on a free loopback port, with throwaway keys and otherwise stock limits."""

import contextlib
import getpass
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.yard import NO_SPINNING, wait_for
from trialyard.runner.host import processes

GUEST, GUEST_ID = "trialyard-guest", 61234


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_sshd():
    return shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def keygen(path, passphrase="", kind="ed25519"):
    for old in (path, Path(f"{path}.pub")):
        old.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return path


class Sshd:
    """With `guest`, it has an account with a password. That exists only in the server's own mount namespace.

    `prefix` is a command to start the server with.
    """

    def __init__(self, folder, config="", guest=False, prefix=()):
        self._program = find_sshd()
        if not self._program:
            pytest.skip("needs OpenSSH's sshd: install openssh-server")
        if guest and os.geteuid():
            pytest.skip("needs root, to give sshd an account with a password")
        if not os.geteuid():
            os.makedirs("/run/sshd", exist_ok=True)
        self.folder, self.home, self.port = folder, folder / "home", free_port()
        self.home.mkdir(parents=True)
        self.user, self.password = getpass.getuser(), None
        self.key = keygen(folder / "client")
        self.host_key = keygen(folder / "host")
        self.authorize(self.key)
        self._prefix = self._add_guest() if guest else list(prefix)
        self._config = [
            *config.splitlines(),
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {folder}/authorized",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            f"PasswordAuthentication {'yes' if guest else 'no'}",
            f"AllowUsers {self.user}",
            "KbdInteractiveAuthentication no",
            f"SetEnv HOME={self.home} " + " ".join(f"{name}={value}" for name, value in NO_SPINNING.items()),
        ]
        self._process = None
        while not self._listen():  # another test took the port meanwhile
            self.port = free_port()

    def machine(self, **keys):
        login = {"password": self.password} if self.password else {"sshKeyFile": str(self.key)}
        return {"host": "127.0.0.1", "port": self.port, "user": self.user, **login, **keys}

    def service(self, machine=None, **keys):
        return {"platform": "remote", "machineList": [self.machine(**machine or {})], **keys}

    def authorize(self, key):
        with (self.folder / "authorized").open("a") as file:
            file.write(Path(f"{key}.pub").read_text())

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def sessions(self):
        """The server's processes for the open connections, and what they run. Runners are not among them."""
        return processes.with_descendants(processes.table(), [self._process.pid]) - {self._process.pid}

    def cut(self):
        # Older ones first, or a shell could still tell the client that its child was killed.
        sessions = self.sessions()
        born = {pid: process.born for pid, process in processes.table().items() if pid in sessions}
        processes.send_signal(sorted(born, key=lambda pid: (born[pid].zfill(20), pid)), signal.SIGKILL)

    def down(self):
        self._process.send_signal(signal.SIGSTOP)  # so that no new connection slips in
        self.cut()
        self._process.kill()
        self._process.wait()

    def up(self):
        wait_for(self._listen, "the port to be free again")

    def close(self):
        if self._process.poll() is None:
            self.down()
        if self.password:
            shutil.rmtree(self.home, ignore_errors=True)

    def _listen(self):
        log = self.folder / "log"
        log.write_text("")
        (self.folder / "config").write_text("\n".join([f"ListenAddress 127.0.0.1:{self.port}", *self._config, ""]))
        self._process = subprocess.Popen([*self._prefix, self._program, "-D", "-f", self.folder / "config", "-E", log])
        wait_for(lambda: "Server listening" in self.log or self._process.poll() is not None, "sshd to start")
        assert self._process.poll() is None or "Address already in use" in self.log, self.log
        return self._process.poll() is None

    def _add_guest(self):
        self.user, self.password = GUEST, f"pw-{secrets.token_hex(8)}"
        self.home = Path(tempfile.mkdtemp(prefix="trialyard-guest-"))  # the test's own folder is closed to it
        with contextlib.suppress(OSError):
            os.chown(self.home, GUEST_ID, GUEST_ID)
        hashed = subprocess.check_output(["openssl", "passwd", "-6", "-stdin"], input=self.password, text=True).strip()
        passwd, shadow = self.folder / "passwd", self.folder / "shadow"
        passwd.write_text(f"{Path('/etc/passwd').read_text()}{GUEST}:x:{GUEST_ID}:{GUEST_ID}::{self.home}:/bin/sh\n")
        shadow.write_text(f"{GUEST}:{hashed}:20000:0:99999:7:::\n")
        script = 'mount --bind "$1" /etc/passwd && mount --bind "$2" /etc/shadow && shift 2 && exec "$@"'
        return ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, "-", passwd, shadow]
