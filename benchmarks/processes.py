"""Runs a command in a process of its own, so that its time and memory are its own too."""

import json
import os
import subprocess
import sys
import time

KESTRELC = "-m", "kestrelc"


def timed(*command: object) -> dict:
    """The JSON that a Python command prints, with its wall time and peak memory."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return (json.loads(printed) if printed.startswith(b"{") else {}) | {
        "wall": time.perf_counter() - start,
        "GB": usage.ru_maxrss / 2**20,
    }
