"""The files that compiled code opens, of which Python hears nothing. Linux reports them, a folder at a time."""

import ctypes
import os
import struct
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress

MAX_FOLDERS = 2_000
"""Below each root, nearest first."""
_OPEN, _MOVED_TO, _CREATE, _OVERFLOW, _IS_FOLDER = 0x20, 0x80, 0x100, 0x4000, 0x4000_0000
_HEADER = struct.Struct("iIII")
_SKIPPED = ("__pycache__", "site-packages", "node_modules")


class Inotify:
    """It cannot tell processes apart, so another's files may be taken for the step's, which is the safe side."""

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
