"""Timing a fresh process. This module imports nothing of mlrl, whose settings a yardstick must not inherit."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MLRL = [sys.executable, "-c", "from mlrl.cli import main; main()"]
MEASURE = [sys.executable, str(Path(__file__).with_name("measure.py"))]


@dataclass(frozen=True)
class Timed:
    seconds: float
    gigabytes: float  # the peak resident memory of the largest process
    printed: str

    @property
    def figures(self) -> Any:
        return json.loads(self.printed.splitlines()[-1])


def timed(*command: object) -> Timed:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(f"{command} failed:\n{errors.read()[-2000:]}")
        return Timed(seconds, usage.ru_maxrss / 2**20, output.read())
