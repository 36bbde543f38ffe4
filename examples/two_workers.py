"""Runs worker.py twice on this machine, as a cluster on loopback. It takes the same arguments."""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

CLUSTER = {"worker": ["127.0.0.1:20000", "127.0.0.1:20001"]}
CLONE_NEWUSER, CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x10000000, 0x40000000, 0x8914, 1


def leave_the_network() -> None:
    """Gives this process and its children a network of their own, which has only loopback.

    Whatever its address, a TensorFlow worker listens on every interface and trusts every caller.
    """
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET):
        raise SystemExit(f"Cannot make a private network: {os.strerror(ctypes.get_errno())}.")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def start(index: int) -> subprocess.Popen[bytes]:
    config = {"cluster": CLUSTER, "task": {"type": "worker", "index": index}}
    variables = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    command = [sys.executable, str(Path(__file__).with_name("worker.py")), *sys.argv[1:]]
    return subprocess.Popen(command, env=variables | {"TF_CONFIG": json.dumps(config)})


def main() -> None:
    leave_the_network()
    running = {worker.pid: worker for worker in map(start, range(2))}
    try:
        while running:
            pid, status = os.wait()
            del running[pid]
            if status:
                raise SystemExit("A worker failed.")
    finally:
        for worker in running.values():  # It would wait for the other one.
            worker.kill()


if __name__ == "__main__":
    main()
