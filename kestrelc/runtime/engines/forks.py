"""What a forked child must not inherit."""

import os
import sys
import threading
from pathlib import Path

# Linux's flag for a process that has been forked, and has started no program since.
_FORKED_WITHOUT_EXEC = 0x40


class ProcessLock:
    """Each process has its own: a child would wait for ever for a thread of its parent's."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def here(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())


class ForkWatch:
    """Tells whether this process got a module, and so that module's state, by a fork."""

    def __init__(self, module: str) -> None:
        self._module = module
        # The fork may have come before the watch.
        self.inherited = module in sys.modules and _was_forked()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._notice)

    def _notice(self) -> None:
        self.inherited = self._module in sys.modules


def _was_forked() -> bool:
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
