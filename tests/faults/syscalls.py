"""Running a function in a forked process, and having a say in each of its system calls that writes.

A seccomp filter stops every such call of the child until the parent has answered. So this sees
what SQLite, FFmpeg, threads and worker processes write, and nothing in lapdata is patched.
"""

import ctypes
import fcntl
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
import traceback
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

LIBC = ctypes.CDLL(None, use_errno=True)
SUPPORTED = (os.uname().sysname, os.uname().machine) == ("Linux", "x86_64")
_PIDFD_OPEN = 434  # Some builds of Python have no `os.pidfd_open`.

# By its number on x86-64: what a call does, and what it does it to. A place is the index of a
# descriptor among the arguments, or that of a folder's descriptor (if any) and of a name.
_CALLS = {
    **dict.fromkeys((1, 18, 20, 40, 77, 285), ("write", 0)),
    326: ("copy", 2),
    **dict.fromkeys((74, 75), ("sync", 0)),
    162: ("sync",),
    2: ("create", (None, 0)),
    257: ("create", (0, 1)),
    83: ("mkdir", (None, 0)),
    258: ("mkdir", (0, 1)),
    82: ("rename", (None, 0), (None, 1)),
    **dict.fromkeys((264, 316), ("rename", (0, 1), (2, 3))),
    **dict.fromkeys((84, 87), ("remove", (None, 0))),
    263: ("remove", (0, 1)),
    **dict.fromkeys((86, 88), ("link", (None, 1))),
    265: ("link", (2, 3)),
    266: ("link", (1, 2)),
}
_FLAGS_OF_OPEN = {2: 1, 257: 2}
_SECCOMP, _SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 317, 1, 8, 32
_NO_NEW_PRIVILEGES = 38
_LOAD, _IF_EQUAL, _IF_ANY, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_AT_CWD = -100
_PATIENCE_S = 600


@dataclass(frozen=True)
class Call:
    """`kind` is write, copy, sync, create, mkdir, rename, remove or link. `thread` makes it."""

    kind: str
    paths: tuple[str, ...]
    thread: int


@dataclass(frozen=True)
class Ending:
    """`status` is negative after a signal. `signalled` says that one was sent in time."""

    status: int
    output: str
    calls: list[Call]
    seconds: float
    signalled: bool


def supervise(function, folder, answer=lambda number, call: None, alarm=None):
    """Fork, and ask `answer` about each call that would change something in `folder`.

    It gives None to let the call be, an errno to fail it, or a signal for the process group.
    `alarm` is a time in seconds and a signal for then. No sync reaches the disk.
    """
    ours, theirs = socket.socketpair()
    with ours, theirs, TemporaryFile() as output:
        if not (child := os.fork()):
            _be_child(function, theirs, output)
        theirs.close()
        try:
            [listener] = socket.recv_fds(ours, 1, 1)[1]
            calls, seconds, signalled = _answer_all(child, listener, f"{folder}/", answer, alarm)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        return Ending(status, output.read().decode(errors="replace"), calls, seconds, signalled)


@contextmanager
def _printing_to(file):
    with (
        open(file.fileno(), "w", 1, "utf-8", closefd=False) as text,
        redirect_stdout(text),
        redirect_stderr(text),
    ):
        yield


def _status_of(function):
    try:
        function()
    except SystemExit as stop:
        return stop.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def run_here(function):
    """In this process, with no fault."""
    with TemporaryFile() as output:
        with _printing_to(output):
            status = _status_of(function)
        output.seek(0)
        return Ending(status, output.read().decode(errors="replace"), [], 0, False)


def _be_child(function, parent, output):
    try:
        os.setpgid(0, 0)
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
        sys.unraisablehook, threading.excepthook = sys.__unraisablehook__, threading.__excepthook__
        signal.signal(signal.SIGINT, signal.default_int_handler)
        socket.send_fds(parent, [b"."], [listener := _listen()])
        os.close(listener)
        with _printing_to(output):
            status = _status_of(function)
            threading._shutdown()
        os._exit(status)
    finally:
        os._exit(130)  # Ctrl-C came just before or after the function.


def _listen():
    steps = [(_LOAD, 0, 0, 0)]
    for number in _CALLS:
        if number in _FLAGS_OF_OPEN:
            flags = (_LOAD, 0, 0, 16 + 8 * _FLAGS_OF_OPEN[number])
            steps += [(_IF_EQUAL, 0, 4, number), flags, (_IF_ANY, 0, 1, os.O_CREAT | os.O_TRUNC)]
            steps += [(_RETURN, 0, 0, _ASK), (_RETURN, 0, 0, _ALLOW)]
        else:
            steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _ASK)]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    checked(LIBC.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    return checked(LIBC.syscall(_SECCOMP, _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program))


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _answer_all(child, listener, folder, answer, alarm):
    calls, began, signalled = [], time.monotonic(), False
    exited, poll = checked(LIBC.syscall(_PIDFD_OPEN, child, 0)), select.poll()
    for descriptor in (listener, exited):
        poll.register(descriptor, select.POLLIN)
    try:
        while True:
            left = began + (alarm[0] if alarm else _PATIENCE_S) - time.monotonic()
            ready = dict(poll.poll(max(left, 0) * 1000))
            if exited in ready:
                return calls, time.monotonic() - began, signalled
            if not ready:
                if not alarm:
                    raise TimeoutError("the command hangs")
                os.killpg(child, alarm[1])
                alarm, signalled = None, True
                continue
            if not ready[listener] & select.POLLIN:
                poll.unregister(listener)
                continue
            with suppress(FileNotFoundError, ProcessLookupError):  # Its caller has died.
                notice = fcntl.ioctl(listener, _RECEIVE, bytes(80))
                key, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
                call, fault = _read_call(thread, number, arguments), None
                if call and all(f"{path}/".startswith(folder) for path in call.paths):
                    calls.append(call)
                    fault = answer(len(calls) - 1, call)
                if isinstance(fault, signal.Signals):
                    os.killpg(child, fault)
                    fault, signalled = None, True
                goes_on = not fault and not (call and call.kind == "sync")
                reply = struct.pack("QqiI", key, 0, -(fault or 0), _CONTINUE * goes_on)
                fcntl.ioctl(listener, _SEND, reply)
    finally:
        os.close(exited)
        os.close(listener)


def _read_call(thread, number, arguments):
    """None for one that can change nothing, such as making a folder that is there."""
    kind, *places = _CALLS[number]

    def opened(index):
        descriptor = _AT_CWD if index is None else ctypes.c_int(arguments[index]).value
        link = "cwd" if descriptor == _AT_CWD else f"fd/{descriptor}"
        return Path(f"/proc/{thread}/{link}").readlink()

    def named(folder, name):
        with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
            text = os.pread(memory.fileno(), 4096, arguments[name]).partition(b"\0")[0]
        return Path(os.path.normpath(opened(folder) / os.fsdecode(text)))

    try:
        paths = tuple(named(*at) if isinstance(at, tuple) else opened(at) for at in places)
    except OSError:
        return None
    if kind == "remove" and not os.path.lexists(paths[0]):
        return None
    if kind in ("create", "mkdir"):
        empties = kind == "create" and arguments[_FLAGS_OF_OPEN[number]] & os.O_TRUNC
        is_there = paths[0].exists() and not empties
        if is_there or not paths[0].parent.is_dir():
            return None
    return Call(kind, tuple(map(str, paths)), thread)
