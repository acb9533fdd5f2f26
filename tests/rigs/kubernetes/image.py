"""`image.py OUT.tar NAME:TAG` writes an image of busybox for `ctr images import`.

It only sleeps, so it serves as the pods' sandbox image too. A pod that mounts the host's /usr has the host's Python.
"""

import hashlib
import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

BUSYBOX = "/bin/busybox"


def add(tar, name, data=b"", kind=tarfile.REGTYPE, link="", mode=0o755):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode, info.size = kind, link, mode, len(data)
    tar.addfile(info, io.BytesIO(data))


def layer():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for folder in ("bin", "etc", "usr", "tmp"):
            add(tar, folder, kind=tarfile.DIRTYPE, mode=0o1777 if folder == "tmp" else 0o755)
        for folder in ("lib", "lib64"):
            add(tar, folder, kind=tarfile.SYMTYPE, link=f"usr/{folder}")
        add(tar, "etc/passwd", b"root:x:0:0::/tmp:/bin/sh\n", mode=0o644)
        add(tar, "bin/busybox", Path(BUSYBOX).read_bytes())
        for applet in set(subprocess.check_output([BUSYBOX, "--list"], text=True).split()) - {"busybox"}:
            add(tar, f"bin/{applet}", kind=tarfile.SYMTYPE, link="busybox")
    return buffer.getvalue()


def write(path, tag):
    files = layer()
    config = {
        "architecture": subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(),
        "os": "linux",
        "config": {"Env": ["PATH=/bin:/usr/bin"], "Cmd": ["sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(files).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as tar:
        add(tar, "layer.tar", files)
        add(tar, "config.json", json.dumps(config).encode())
        add(tar, "manifest.json", json.dumps(manifest).encode())


if __name__ == "__main__":
    write(*sys.argv[1:])
