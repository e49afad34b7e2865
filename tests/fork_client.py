"""Stands in for `python`: hands its command line, environment and open files to the server of forked.py."""

import contextlib
import marshal
import os
import signal
import socket
import sys
from pathlib import Path


def is_open(number):
    with contextlib.suppress(OSError):
        return os.fstat(number)


if "submitit.local._local" in sys.argv:  # its process id must be the one that its parent knows: it names the job
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
files = [number for number in map(int, os.listdir("/proc/self/fd")) if is_open(number)]  # noqa: PTH208
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
    server.connect(str(Path(sys.argv[0]).with_name("socket")))
    socket.send_fds(server, [marshal.dumps((sys.argv, dict(os.environ), str(Path.cwd()), files))], files)
    for passed_on in (signal.SIGINT, signal.SIGTERM):
        signal.signal(passed_on, lambda number, _: server.send(bytes([number])))
    sys.exit(int(server.recv(16)))
