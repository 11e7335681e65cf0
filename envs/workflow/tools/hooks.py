"""How a call is made to report what it touches: audit events, patches for what raises none, and inotify.

The patches are in place only while somebody listens. Every thread is heard, since a step may hand work to any.
"""

import ctypes
import os
import random
import struct
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from .references import Proxy, is_library

PROCESS = "runs another process"
NETWORK = "uses the network"
FOREIGN = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn"), PROCESS),
    **dict.fromkeys(("os.spawn", "BaseProcess.start", "Connection.send", "Connection.send_bytes"), PROCESS),
    **dict.fromkeys(("socket.bind", "socket.connect", "socket.sendmsg", "socket.sendto"), NETWORK),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"), NETWORK),
    "builtins.input": "reads standard input",
}
CLOCKS = {"time": 1, "time_ns": 1, "localtime": 1, "gmtime": 1, "ctime": 1, "asctime": 1, "strftime": 2}
"""Each reads the time of day if it is given fewer arguments than this."""
TIMERS = tuple(
    name + unit
    for name in ("monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
    for unit in ("", "_ns")
)
SYSTEM = ("stat", "lstat", "access", "readlink", "getcwd", "getcwdb", "getpid", "statvfs", "urandom")

_AUDITED = {
    *FOREIGN,
    *("open", "exec", "sqlite3.connect", "os.listdir", "os.scandir", "os.chdir", "os.putenv", "os.unsetenv"),
    *("os.mkdir", "os.rmdir", "os.remove", "os.rename", "os.link", "os.symlink", "os.truncate"),
}
_REPLACED: dict[str, tuple[Any, tuple[str, ...]]] = {
    "os": (os, SYSTEM),
    "time": (time, (*CLOCKS, *TIMERS)),
    "environ": (os._Environ, ("__getitem__", "__iter__", "__len__")),
    "random": (random, ("seed", "_urandom")),
    "Random": (random.Random, ("seed",)),
    "numpy": (np.random, ("seed",)),
    "torch": (torch, ("manual_seed", "seed")),
    "BaseProcess": (BaseProcess, ("start",)),
    "Connection": (Connection, ("send", "send_bytes")),
}

MAX_FOLDERS = 2_000
"""Below each root, nearest first."""
_OPEN, _MOVED_TO, _CREATE, _OVERFLOW, _IS_FOLDER = 0x20, 0x80, 0x100, 0x4000, 0x4000_0000
_HEADER = struct.Struct("iIII")
_SKIPPED = ("__pycache__", "site-packages", "node_modules")


class Caller(NamedTuple):
    """A library's frame between the user's code and an event."""

    module: str
    function: str


Listener = Callable[[str, tuple[Any, ...], list[Caller]], None]
"""Gets the event's name, its arguments and its callers, innermost first, before the event happens."""

_listeners: list[Listener] = []
_lock, _thread, _restore = threading.Lock(), threading.local(), ExitStack()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    with _lock:
        if not _listeners:
            _install()
        _listeners.append(listener)
    try:
        yield
    finally:
        with _lock:
            _listeners.remove(listener)
            if not _listeners:
                _restore.close()


@contextmanager
def _unheard() -> Iterator[None]:
    before, _thread.unheard = getattr(_thread, "unheard", False), True
    try:
        yield
    finally:
        _thread.unheard = before


def _report(event: str, arguments: tuple[Any, ...]) -> None:
    if _listeners and not getattr(_thread, "unheard", False):
        with _unheard():
            callers = list(_callers(sys._getframe()))
            for listener in tuple(_listeners):
                listener(event, arguments, callers)


def _callers(frame: FrameType | None) -> Iterator[Caller]:
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if frame.f_globals.get("__package__") != __package__:
            if not is_library(module):
                return
            yield Caller(str(module), frame.f_code.co_name)
            if module == "importlib._bootstrap":  # A library's import: its stack is deep, and its reads do not count.
                return
        elif frame.f_code.co_qualname == "Tool.call":  # The step is itself a library's function.
            return
        frame = frame.f_back


@cache
def _add_audit_hook() -> None:
    """Python has no way to remove one."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _AUDITED:
            _report(event, arguments)

    sys.addaudithook(hook)


def _install() -> None:
    _add_audit_hook()
    for label, (owner, names) in _REPLACED.items():
        for name in names:
            if original := getattr(owner, name, None):
                call = _reporting(f"{label}.{name}", original)
                _replace(owner, name, wraps(original)(call) if isinstance(owner, type) else Proxy(original, call))
    # `RandomState(seed)` draws entropy for a generator and then seeds it, so only the end of the step can tell.
    if twister := getattr(np.random.mtrand, "_MT19937", None):

        def make(*arguments: Any) -> Any:
            with _unheard():
                made = twister(*arguments)
            _report("numpy.RandomState", (made,))
            return made

        _replace(np.random.mtrand, "_MT19937", Proxy(twister, make))


def _reporting(event: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        _report(event, (*arguments, *keywords.values()))
        return original(*arguments, **keywords)

    return call


def _replace(owner: Any, name: str, patch: Any) -> None:
    if name in vars(owner):
        _restore.callback(setattr, owner, name, vars(owner)[name])
    else:
        _restore.callback(delattr, owner, name)
    setattr(owner, name, patch)


class Inotify:
    """The files that compiled code opens, of which Python hears nothing. Linux reports them, a folder at a time.

    It cannot tell processes apart, so another's files may be taken for the step's, which is the safe side.
    """

    def __init__(self) -> None:
        self.opened: set[str] = set()
        """The files and folders that were opened or moved into place between `start` and the last `drain`."""
        self.overflowed = False
        self._folders: dict[int, str] = {}
        self._roots: set[str] = set()
        self._descriptor = -1
        if sys.platform == "linux":
            self._libc = ctypes.CDLL(None)
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.available = self._descriptor >= 0
        if self.available:
            weakref.finalize(self, os.close, self._descriptor)

    def start(self, roots: Iterable[str]) -> None:
        """Listen below these folders too, and forget what has been heard."""
        self.drain()
        for root in set(map(os.path.abspath, roots)) - self._roots:
            folders = [root]
            for folder in folders:  # It grows on the way.
                events = _OPEN | _MOVED_TO | _CREATE
                self._folders[self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), events)] = folder
                with suppress(OSError), os.scandir(folder) as entries:
                    inner = (entry for entry in entries if entry.name[0] != "." and entry.name not in _SKIPPED)
                    folders += [entry.path for entry in inner if entry.is_dir()][: MAX_FOLDERS - len(folders)]
            self._roots.add(root)
        self.drain()
        self.opened, self.overflowed = set(), False

    def drain(self) -> None:
        """Empty the kernel's queue, which by default holds 16,384 events."""
        with suppress(BlockingIOError):
            while buffer := os.read(self._descriptor, 2**16):
                at = 0
                while at < len(buffer):
                    number, mask, _, size = _HEADER.unpack_from(buffer, at)
                    at += _HEADER.size + size
                    self._take(number, mask, os.fsdecode(buffer[at - size : at].rstrip(b"\0")))

    def _take(self, number: int, mask: int, name: str) -> None:
        self.overflowed |= bool(mask & _OVERFLOW)
        if mask & _OVERFLOW or (mask & _IS_FOLDER and not mask & _OPEN):
            self._roots.clear()  # There may be a new folder to listen in.
        if mask & (_OPEN | _MOVED_TO) and name not in _SKIPPED and number in self._folders:
            self.opened.add(os.path.normpath(os.path.join(self._folders[number], name)))
