"""Runs a command, and leaves none of its descendants alive. Usage: keeper.py WORKER_PID CHANNEL_FD COMMAND...

A process of its own, because a host that is stuck in C code or has crashed cannot clean up after itself.
Standard input is the lifeline, a socket to the worker: its end, whether the worker chose that or died, is the order
to kill. The keeper writes two lines to it: the command's process id, and its exit code once everything is gone.

Run as a script, with only the standard library, so that it stays small.
"""

import ctypes
import os
import select
import signal
import sys
from contextlib import suppress

_LIFELINE = 0
_PR_SET_CHILD_SUBREAPER = 36


def main(worker: int, channel: int, command: list[str]) -> None:
    if sys.platform == "linux":
        # Orphans become our children, so a descendant cannot escape by starting a session of its own.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # not SIG_IGN, which the command would inherit
    no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    host = os.posix_spawn(command[0], command, os.environ, file_actions=[no_input], setpgroup=0)
    os.close(channel)
    _say(host)

    status = None
    # The parent is checked too, since a fork of the worker would keep the lifeline open after the worker's death.
    while status is None and os.getppid() == worker:
        readable = select.select([_LIFELINE, woken], [], [], 0.5)[0]
        if _LIFELINE in readable:
            break
        if readable:
            os.read(woken, 4096)
        status = _reap().get(host)
    with suppress(OSError):
        os.killpg(host, signal.SIGKILL)
    if status is None:
        os.kill(host, signal.SIGKILL)  # it may have left its group
        status = os.waitpid(host, 0)[1]
    _kill_orphans()
    _say(os.waitstatus_to_exitcode(status))


def _say(number: int) -> None:
    with suppress(OSError):  # the worker is dead
        os.write(_LIFELINE, b"%d\n" % number)


def _reap() -> dict[int, int]:
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    return ended


def _kill_orphans() -> None:
    """A generation at a time: each death hands us the next."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for child in _children():
                with suppress(PermissionError):
                    os.kill(child, signal.SIGKILL)
            os.waitpid(-1, 0)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
