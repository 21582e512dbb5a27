"""Running one command into faults, and judging what each leaves behind."""

import ctypes
import errno
import os
import re
import shlex
import signal
import sqlite3
import struct
from contextlib import chdir, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from lapdata import LapdataError, Workspace
from lapdata.system.parallel import keep_to_cores
from tests.faults import study
from tests.faults.state import LEFTOVER, differences, read_tree, restore, state_of
from tests.faults.syscalls import LIBC, checked, run_here, supervise

_NEED_ROOM = ("write", "copy", "create", "mkdir")
_NEW_MOUNTS, _PRIVATE_TREE, _REMOUNT = 0x20000, 0x44000, 32
_ROOMY = 2**30


class Scene:
    """A folder, and what it holds after each sequence of steps."""

    def __init__(self, folder):
        self.folder, self.root = folder, folder / study.STUDY
        self.root.mkdir()
        with chdir(self.root):
            study.sources()
        self._trees = {(): read_tree(folder)}

    def after(self, steps):
        if steps not in self._trees:
            restore(self.folder, self.after(steps[:-1]))
            with chdir(self.root):
                ending = run_here(self.action(steps[-1]))
            assert ending.status == 0, f"{steps[-1]}: {ending.output}"
            self._trees[steps] = read_tree(self.folder)
        return self._trees[steps]

    def action(self, step):
        if callable(step):
            return step
        with chdir(self.root):
            line = step.format(*study.filmed()) if "{" in step else step
        return partial(study.lapdata, *shlex.split(line))


def mount_small_disk(folder):
    """A file system in memory that only this process sees. It takes the right to mount."""
    checked(LIBC.unshare(_NEW_MOUNTS))
    checked(LIBC.mount(None, b"/", None, ctypes.c_ulong(_PRIVATE_TREE), None))
    _size_disk(folder, _ROOMY, 0)


def _size_disk(folder, size, flags=_REMOUNT):
    options = f"size={size}".encode()
    checked(LIBC.mount(b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(flags), options))


class Trials:
    """Each fault gives a list of what is wrong afterwards, or None if it came too late.

    `stopped` counts the trials in which the command did not get over the fault by itself.
    """

    def __init__(self, scene, command):
        self._scene, self._command, self._sound = scene, command, set()
        self._start = scene.after(command.after)
        restore(scene.folder, self._start)
        with chdir(scene.root):
            line = command.line() if callable(command.line) else command.line
        self._action, self._before = scene.action(line), self._state()
        ending = self._again()  # Also loads what the command imports, before any fork.
        assert ending.status == 0, ending.output
        self._finished = self._state()
        self._twice, self.stopped = None, 0
        power = _PowerCut(scene.root)
        plain = self._run(power.watch)
        self.calls, self.seconds = plain.calls, plain.seconds
        self.undisturbed = [*self._unfinished(plain), *power.losses]

    def failed_write(self, at):
        ending = self._run(lambda number, _: errno.EIO if number == at else None)
        return self._judge(ending, len(ending.calls) > at, tidy=self.calls[at].kind != "remove")

    def full_disk(self, at):
        def answer(number, call):
            return errno.ENOSPC if number >= at and call.kind in _NEED_ROOM else None

        ending = self._run(answer)
        return self._judge(ending, len(ending.calls) > at)

    def really_full_disk(self, at):
        """The disk shrinks to what it holds."""
        folder = self._scene.folder

        def answer(number, _):
            if number == at:
                disk = os.statvfs(folder)
                _size_disk(folder, (disk.f_blocks - disk.f_bfree) * disk.f_frsize)

        ending = self._run(answer)
        _size_disk(folder, _ROOMY)
        return self._judge(ending, len(ending.calls) > at)

    def signal_at_write(self, sent, at):
        ending = self._run(lambda number, _: sent if number == at else None)
        return self._judge(ending, ending.signalled, tidy=False)

    def signal_at_moment(self, sent, share):
        ending = self._run(alarm=(share * self.seconds, sent))
        wrong = self._judge(ending, ending.signalled, tidy=False)
        return wrong if wrong or ending.status else None  # It may have been exiting already.

    def written_folders(self):
        """Those that are there at the start, and last the whole scene."""
        changes = (call for call in self.calls if call.kind != "sync")
        folders = {Path(path).parent for call in changes for path in call.paths}
        start = self._scene.folder
        there = (f for f in folders if f == start or str(f.relative_to(start)) in self._start)
        return [*sorted(there), None]

    def read_only(self, folder):
        def locked():
            everything = [self._scene.folder, *self._scene.folder.rglob("*")]
            for path in everything if folder is None else [folder]:
                path.chmod(0o555)
            checked(LIBC.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)))  # Root, too.
            self._action()

        ending = self._run(action=locked)
        for path in (self._scene.folder, *self._scene.folder.rglob("*")):
            path.chmod(0o755)
        return self._judge(ending, True)

    def moved_to_share(self, _):
        """The workspace has another path, and its disk refuses what a network share may."""
        return list(self._unfinished(self._run(_as_share, place="moved 工作区")))

    def _run(self, answer=lambda number, call: None, alarm=None, action=None, place=study.STUDY):
        scene = self._scene
        restore(scene.folder, self._start)
        root = scene.root.rename(scene.folder / place)
        try:
            with chdir(root), _cores(self._command.cores):
                return supervise(action or self._action, scene.folder, answer, alarm)
        finally:
            root.rename(scene.root)

    def _again(self):
        with chdir(self._scene.root):
            return run_here(self._action)

    def _state(self):
        with suppress(LapdataError):
            Workspace.open(self._scene.root)  # It is for lapdata to roll a journal back.
        state, timed = state_of(self._scene.folder), self._command.timed
        return {name: None if re.fullmatch(timed, name) else state[name] for name in state}

    def _unfinished(self, ending):
        if ending.status or "Traceback" in ending.output:
            yield f"it ends with {ending.status}: {ending.output}"
        yield from differences(self._state(), self._finished)

    def _judge(self, ending, struck, tidy=True):
        if not struck:
            return None
        self.stopped += ending.status != 0
        wrong, state = [], self._state()
        if re.search("Traceback|Exception ignored", ending.output):
            wrong.append(f"it prints a traceback: {ending.output}")
        elif not ending.signalled and ending.status and not _names_a_file(ending.output):
            wrong.append(f"it names no file: {ending.output}")
        if tidy:
            wrong += [f"{name} is left over" for name in state if name.endswith(LEFTOVER)]
        state = _without_leftovers(state)
        if ending.status == 0:
            wrong += [f"it succeeds, but {what}" for what in differences(state, self._finished)]
        if (key := frozenset(state.items())) not in self._sound:
            lasting = [*self._half_written(state), *self._faults(), *self._after_rerun(state)]
            if not lasting:
                self._sound.add(key)
            wrong += lasting
        return wrong

    def _half_written(self, state):
        for name, digest in state.items():
            unseen = "/." in f"/{name}" or re.fullmatch(self._command.passing, name)
            whole = (self._before.get(name), self._finished.get(name))
            if isinstance(digest, str) and not unseen and digest not in whole:
                yield f"{name} is neither the old file nor the new one"

    def _faults(self):
        """In the workspace, and in a backup."""
        for settings in self._scene.folder.glob("*/lapdata.toml"):
            try:
                faults = Workspace.open(settings.parent).verify().faults
            except LapdataError as error:
                yield f"verify fails: {error}"
                continue
            for fault in faults:
                if not re.match(self._command.verify_says, fault.cause):
                    yield f"verify finds in {settings.parent.name}: {fault}"

    def _after_rerun(self, state):
        """A command that had done all its work is simply given for a second time."""
        was_done, ending = state == self._finished, self._again()
        state = _without_leftovers(self._state())
        if "Traceback" in ending.output or (ending.status and not was_done):
            yield f"the rerun ends with {ending.status}: {ending.output}"
        elif state != self._finished and not (was_done and state == self._done_twice()):
            yield from (f"after the rerun, {what}" for what in differences(state, self._finished))

    def _done_twice(self):
        if self._twice is None:
            restore(self._scene.folder, self._start)
            self._again(), self._again()
            self._twice = self._state()
        return self._twice


def _without_leftovers(state):
    return {name: value for name, value in state.items() if not name.endswith(LEFTOVER)}


def _names_a_file(output):
    return re.search(r"\w/|/\w|\w\.[a-z]", output.replace("I/O", "").replace("Input/output", ""))


@contextmanager
def _cores(count):
    keep_to_cores(count)
    try:
        yield
    finally:
        keep_to_cores(1)


def _as_share(_, call):
    """No links, no copying in the kernel, and an open file can be neither renamed nor deleted."""
    if call.kind in ("link", "copy"):
        return errno.EOPNOTSUPP
    if call.kind in ("rename", "remove"):
        for descriptor in Path(f"/proc/{call.thread}/fd").iterdir():
            with suppress(OSError):
                opened = descriptor.readlink()
                if opened.is_file() and any(map(opened.is_relative_to, call.paths)):
                    return errno.EBUSY
    return None


class _PowerCut:
    """At each commit, every file that a row names must have been synced, and so must its name."""

    def __init__(self, root):
        self.losses = set()
        self._root, self._contents, self._names = root, set(), set()

    def watch(self, _, call):
        path = call.paths[-1] if call.paths else None
        if call.kind in ("write", "copy"):
            self._contents.add(path)
        elif call.kind in ("create", "mkdir", "rename"):
            self._names.add(path)
            if call.kind == "rename" and call.paths[0] in self._contents:
                self._contents.add(path)
        elif call.kind == "sync":
            self._contents = self._contents - {path} if path else set()
            self._names = {n for n in self._names if path and n.rpartition("/")[0] != path}
        elif path == f"{self._root}/lapdata.db-journal":
            self._check()

    def _check(self):
        query = """SELECT image FROM frames UNION SELECT original_image FROM frames
            UNION SELECT 'runs/' || name || '/' || key FROM runs, json_each(checksums)"""
        address = f"{(self._root / 'lapdata.db').as_uri()}?immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as database:
            for (name,) in database.execute(query):
                file = self._root / name
                if str(file) in self._contents or self._names & {*map(str, (file, *file.parents))}:
                    self.losses.add(f"a power cut could lose {name} after a row names it")


FAULTS = {
    "failed-write": (Trials.failed_write, "write"),
    "full-disk": (Trials.full_disk, "write"),
    "really-full-disk": (Trials.really_full_disk, "write"),
    "kill-at-write": (lambda trials, at: trials.signal_at_write(signal.SIGKILL, at), "write"),
    "ctrl-c-at-write": (lambda trials, at: trials.signal_at_write(signal.SIGINT, at), "write"),
    "kill": (lambda trials, share: trials.signal_at_moment(signal.SIGKILL, share), "moment"),
    "ctrl-c": (lambda trials, share: trials.signal_at_moment(signal.SIGINT, share), "moment"),
    "read-only": (Trials.read_only, "folder"),
    "moved-to-share": (Trials.moved_to_share, "once"),
}
"""Each with the kind of point at which it strikes."""
