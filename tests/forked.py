"""Python commands in processes of their own, without the seconds that each would spend on importing the libraries.

A server imports those once, and forks for each command. mlrl, Lightning and W&B are not among them, so a command
imports them afresh, with its own environment and import path. So do the processes that it starts with `sys.executable`.

Use the real interpreter where a test is about its start or end, about what gets imported, about the tree of processes,
or about a variable that one of LIBRARIES reads on import, such as OMP_NUM_THREADS.
"""

import atexit
import fcntl
import functools
import gc
import importlib
import marshal
import multiprocessing.spawn
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import types
from pathlib import Path

LIBRARIES = [
    "torch._dynamo", "torchmetrics", "pandas", "pyarrow.dataset", "pyarrow.parquet", "sklearn.linear_model",
    "sklearn.ensemble", "skops.io", "matplotlib.backends.backend_pdf", "matplotlib.backends.backend_svg",
]  # fmt: skip
BLANK_FIGURES = "MLRL_TEST_BLANK_FIGURES"
_STARTING = threading.Lock()


def start(command, *, env=os.environ, figures=False, **options):
    """As `subprocess.Popen`, for the interpreter with its arguments or for a script. It draws only with `figures`."""
    words = [python(), *(word for word in command if word != sys.executable)]
    return subprocess.Popen(words, env={**env, BLANK_FIGURES: "" if figures else "1"}, **options)


def run(command, *, check=True, timeout=300, **options):
    """As `subprocess.run` with `capture_output` and `text`."""
    with start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert process.returncode == 0 or not check, stderr
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def python():
    with _STARTING:
        return _stand_in() if sys.platform == "linux" else sys.executable  # elsewhere a fork is not safe


@functools.cache
def _stand_in():
    """Starts the server, which ends with this process."""
    folder = Path(tempfile.mkdtemp())
    client = folder / "python"
    client.write_text(f"#!{sys.executable} -IS\n{Path(__file__).with_name('fork_client.py').read_text()}")
    client.chmod(0o700)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(folder / "socket"))
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(listener.fileno())],
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
    atexit.register(shutil.rmtree, folder)
    atexit.register(server.communicate)
    return str(client)


def save_nothing(figure, target, **_):
    if isinstance(target, Path):
        target.touch()


def _serve(listener):
    gc.disable()
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if os.fork() == 0:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _attend(client)
    os._exit(0)


def _attend(client):
    """Runs the client's command, passes its signals on, and tells it the exit code. Their lives end together."""
    request, files, *_ = socket.recv_fds(client, 1 << 20, 250)
    arguments, environment, folder, numbers = marshal.loads(request)
    if (command := os.fork()) == 0:
        client.close()
        _renumber(files, numbers)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        _run_and_exit(*arguments)
    for file in files:
        os.close(file)

    def pass_signals_on():
        while received := client.recv(1):
            os.kill(command, received[0])
        os.kill(command, signal.SIGKILL)

    threading.Thread(target=pass_signals_on, daemon=True).start()
    try:
        code = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
        client.send(b"%d" % (code if code >= 0 else 128 - code))
    finally:
        os._exit(0)


def _renumber(files, numbers):
    aside = [fcntl.fcntl(file, fcntl.F_DUPFD, max(*numbers, *files) + 1) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(aside, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)


def _run_and_exit(executable, *words):
    sys.executable = executable
    multiprocessing.spawn.set_executable(executable)
    if os.environ.get(BLANK_FIGURES):
        sys.modules["matplotlib.figure"].Figure.savefig = save_nothing
    code = 1
    try:
        _interpret(*words)
        code = 0
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            code = stop.code or 0
        else:
            print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    try:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


def _interpret(first, *rest):
    if first.startswith("-") and first not in ("-c", "-m"):
        return _interpret(*rest)  # such as -u
    here = {"-c": "", "-m": str(Path.cwd())}.get(first, str(Path(first).resolve().parent))
    sys.path[:0] = [here, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(rest[0], vars(main))
    elif first == "-m":
        sys.argv = list(rest)
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = [first, *rest]
        runpy.run_path(str(Path(first).absolute()), run_name="__main__")


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
