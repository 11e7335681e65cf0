"""What one call of a step reads and writes besides its operands, and what it touches that cannot be checked later."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import generators
from .facts import ABSENT, Aspect, Fact, look
from .fingerprints import Reach
from .hooks import CLOCKS, FOREIGN, NETWORK, SYSTEM, TIMERS, Caller, listening
from .inotify import Inotify
from .references import is_installed_file, is_standard

CLOCK = "reads the clock"
ENTROPY = "draws random numbers without a seed"
DATABASE = "uses a database"

# Nothing that these do on a step's behalf reaches its result.
_SILENT = {"importlib._bootstrap", "importlib._bootstrap_external", "logging", "warnings", "traceback", "tqdm.std"}
# These read the clock to time themselves or to stamp an archive, and draw entropy to name what is temporary.
_INCIDENTAL = {
    *("tempfile", "zipfile", "tarfile", "gzip", "asyncio", "concurrent", "multiprocessing", "filelock", "rich", "tqdm"),
    *("joblib", "matplotlib", "PIL", "sklearn", "torch", "transformers"),
}
# These reach outside the process, and raise no event.
_UNHEARD = {
    "linecache": "reads files through `linecache`, which keeps old copies",
    **dict.fromkeys(("ctypes", "_ctypes", "cffi"), "calls foreign code"),
    **dict.fromkeys(("duckdb", "lmdb", "MySQLdb", "oracledb", "psycopg", "psycopg2", "pyodbc"), DATABASE),
    **dict.fromkeys(("dbm", "shelve"), DATABASE),
    **dict.fromkeys(("grpc", "pycurl", "zmq"), NETWORK),
}
_PATHS = {"os", "genericpath", "posixpath", "pathlib", "glob", "filecmp"}
_CALENDARS = {"datetime", "numpy", "pandas", "arrow", "pendulum"}
_FILE_NAME = re.compile(r"\S*\w\.[A-Za-z]\w*")
_MAX_MISSING = 100


@dataclass(frozen=True)
class Footprint:
    """A record holds while every one of its `facts` does, unless it has `doubts`."""

    facts: tuple[Fact, ...] = ()
    doubts: tuple[str, ...] = ()
    """What the step does that cannot be checked, each worded to follow "it"."""
    generators: tuple[tuple[str, str], ...] = ()
    """The state in which it left each shared generator that it seeded."""


def doubts_about(reach: Reach) -> Iterator[str]:
    """What the code shows, and a call would not: types written in C cannot be given stand-ins."""
    yield from (f"uses a {kind}, whose state cannot be read" for kind in sorted(reach.opaque))
    yield from (_UNHEARD[library] for library in sorted(reach.libraries & _UNHEARD.keys()))
    aliased = {name for name in (*CLOCKS, *TIMERS) if f"built-in time.{name}" in reach.words}
    if aliased or (reach.words & {"now", "utcnow", "today"} and reach.libraries & _CALENDARS):
        yield CLOCK
    yield from (f"calls os.{name} under another name" for name in SYSTEM if f"built-in {os.name}.{name}" in reach.words)
    if reach.words & {
        "globals()",
        "eval()",
        "exec()",
        "__import__()",
        "import_module",
        "import_module()",
        "sys.modules",
    }:
        yield "looks up a variable or module by a string"
    if "stdin" in reach.words and "sys" in reach.libraries:
        yield FOREIGN["builtins.input"]


class Watch:
    """`reach` is that of the function and its operands. The paths in `judged` are compared elsewhere, or not at all."""

    def __init__(self, reach: Reach, judged: Collection[str], inotify: Inotify, vouched: bool) -> None:
        self._reach, self._home = reach, os.getcwd()
        self._judged = set(map(os.path.abspath, judged))
        self._compiled = vouched or not all(map(is_standard, reach.libraries))
        self._inotify = inotify if self._compiled and inotify.available else None
        self._doubts = dict.fromkeys(doubts_about(reach))
        self._read: dict[tuple[Aspect, str], str] = {}
        """Each state as it was when the step first asked."""
        self._left: dict[tuple[Aspect, str], None] = {}
        """What is to be looked at once the step is done, since the step made it so."""
        self._made: set[str] = set()
        self._heard: set[str] = set()
        self._glances: set[str] = set()
        """Paths whose existence only a library has asked about, as many do before they write."""
        self._generators = {name: generators.state(name) for name in generators.GENERATORS}
        self._seeded: set[str] = set()
        self._twisters: list[Any] = []
        self._named = {name: look(Aspect.CONTENT, name) for name in self._files_named(reach)}
        self._statuses: dict[str, str] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        for cached in self._reach.caches:  # A hit would hide what the first call read.
            cached.cache_clear()
        if self._inotify:
            self._inotify.start(self._folders())
        elif self._compiled:
            for folder in filter(os.path.isdir, map(str, self._reach.paths)):
                self._ask(Aspect.TREE, folder)
        with listening(self._hear):
            yield
        if self._inotify:
            self._overhear(self._inotify)

    def footprint(self, result: Reach) -> Footprint:
        """After the call. A string in its result stands for the file that it names, as it is now."""
        for name, before in self._named.items():
            if (path := os.path.abspath(name)) not in self._heard and path not in self._made:
                self._left[Aspect.CONTENT, name] = None
                if before != ABSENT:  # If not, compiled code made it or nothing did.
                    self._read.setdefault((Aspect.CONTENT, name), before)
        for name in self._files_named(result, missing=False):
            self._left[Aspect.CONTENT, name] = None
        # A file that changed under the call gets two states, and so can never match.
        for name, status in self._statuses.items():
            if look(Aspect.STATUS, name) != status:
                self._left[Aspect.CONTENT, name] = None
        self._judged.update(map(os.path.abspath, result.paths))
        left = {key: look(*key) for key in self._left if not self._is_judged(*key)}
        facts = dict.fromkeys(Fact(*key, state) for key, state in (*self._read.items(), *left.items()))

        states = {name: generators.state(name) for name in self._generators}
        if any(twister.seed_seq is not None for twister in self._twisters):
            self._doubts[ENTROPY] = None
        for name in states.keys() - self._seeded:
            if states[name] != self._generators[name]:
                self._doubts[f"draws from the shared generator of {name} without seeding it"] = None
        return Footprint(tuple(facts), tuple(self._doubts), tuple((name, states[name]) for name in self._seeded))

    def _hear(self, event: str, arguments: tuple[Any, ...], callers: list[Caller]) -> None:
        try:
            if event == "exec":  # An import may read only the compiled copy of its source.
                source = getattr(arguments[0], "co_filename", "")
                if os.path.isfile(source) and not is_installed_file(source):
                    self._ask(Aspect.CONTENT, source)
                return
            if event in ("open", "os.listdir", "os.scandir") and (path := self._path(arguments[0])):
                self._heard.add(os.path.abspath(path))
                if self._inotify:
                    self._inotify.drain()
            if not any(caller.module in _SILENT for caller in callers):
                self._on_files(event, arguments, callers)
                self._on_the_rest(event, arguments, callers)
        except Exception as error:  # The call itself will meet a bad argument, and must not meet ours.
            self._doubts[f"could not be followed through {event} ({type(error).__name__})"] = None

    def _on_files(self, event: str, arguments: tuple[Any, ...], callers: list[Caller]) -> None:
        match event, arguments:
            case "open", (0, *_):
                self._doubts[FOREIGN["builtins.input"]] = None
            case "open", (file, _, flags) if path := self._path(file):
                self._open(path, flags)
                if "fstat" in self._reach.words:
                    self._ask(Aspect.STATUS, path)
                # What is then reached through the descriptor is reported without its folder.
                if os.path.isdir(path) and not flags & os.O_RDWR and all(by.module != "shutil" for by in callers):
                    self._ask(Aspect.TREE, path)
            case "os.listdir" | "os.scandir", (folder,) if path := self._path(folder):
                self._ask(Aspect.LISTING, path)
                if event == "os.scandir" and "stat" in self._reach.words and os.path.isdir(path):
                    for name in os.listdir(path):  # `DirEntry.stat` raises no event.
                        self._ask(Aspect.STATUS, os.path.join(path, name))
            case "os.stat" | "os.lstat" | "os.access" | "os.readlink", (file, *_) if path := self._path(file):
                self._inspect(path, callers, measures=event.endswith("stat"))
            case "os.mkdir", (folder, *_) if path := self._path(folder):
                self._make(Aspect.EXISTENCE, path)
            case "os.remove" | "os.rmdir", (file, *_) if path := self._path(file):
                self._make(Aspect.EXISTENCE, path)
            case "os.truncate", (file, _) if path := self._path(file):
                self._open(path, os.O_RDWR)
            case "os.rename" | "os.link" | "os.symlink", (old, new, *_):
                source, target = self._path(old), self._path(new)
                aspect = Aspect.TREE if event == "os.rename" and os.path.isdir(source) else Aspect.CONTENT
                self._ask(aspect, source)
                self._make(aspect, target)
            case "sqlite3.connect", (database,) if os.fsdecode(database) not in (":memory:", ""):
                self._doubts[DATABASE] = None

    def _on_the_rest(self, event: str, arguments: tuple[Any, ...], callers: list[Caller]) -> None:
        owner, _, name = event.partition(".")
        incidental = any(caller.module.partition(".")[0] in _INCIDENTAL for caller in callers)
        match event, arguments:
            case _ if event in FOREIGN:
                self._doubts[FOREIGN[event]] = None
            case "environ.__getitem__", (_, variable):
                self._ask(Aspect.VARIABLE, os.fsdecode(variable))
            case "environ.__iter__" | "environ.__len__", _:
                self._ask(Aspect.ENVIRONMENT)
            case "os.putenv" | "os.unsetenv", (variable, *_):
                self._left[Aspect.VARIABLE, os.fsdecode(variable)] = None
            case "os.getcwd" | "os.getcwdb" | "os.chdir", _:
                self._ask(Aspect.DIRECTORY)
                self._left[Aspect.DIRECTORY, ""] = None
            case "os.getpid" | "os.statvfs", _ if not callers or name == "statvfs":
                self._doubts[f"calls {event}"] = None
            case _ if owner == "time":
                times_itself = name in TIMERS and callers and callers[0].module != "timeit"
                if len(arguments) - arguments.count(None) < CLOCKS.get(name, 2) and not (incidental or times_itself):
                    self._doubts[CLOCK] = None
            case ("random.seed" | "numpy.seed" | "torch.manual_seed", (seed, *_)) if seed is not None:
                if generators.state(owner) == self._generators[owner]:
                    self._seeded.add(owner)
            case "Random.seed", (_, seed, *_) if seed is not None:
                pass
            case "numpy.RandomState", (twister,):
                self._twisters.append(twister)
            case _ if name == "seed" or name.endswith("urandom"):
                if not any(caller.module.partition(".")[0] in ("tempfile", "multiprocessing") for caller in callers):
                    self._doubts[ENTROPY] = None

    def _inspect(self, path: str, callers: list[Caller], measures: bool) -> None:
        """One system call serves `exists`, `getsize` and `getmtime`, so only its callers tell what is wanted."""
        by_library = any(caller.module.partition(".")[0] not in _PATHS for caller in callers)
        if not by_library:
            self._glances.discard(path)
        elif (Aspect.EXISTENCE, path) not in self._read:
            self._glances.add(path)
        self._ask(Aspect.EXISTENCE, path)
        asker = next((caller.function for caller in callers if caller.function not in ("stat", "lstat")), None)
        if measures and asker in (None, "getsize", "getmtime", "getctime", "getatime"):
            self._ask(Aspect.CONTENT if by_library and asker == "getsize" else Aspect.STATUS, path)

    def _open(self, path: str, flags: int) -> None:
        writes = flags & (os.O_WRONLY | os.O_RDWR)
        if os.path.exists(path) and not os.path.isfile(path):
            if not (os.path.isdir(path) or flags & os.O_WRONLY or path == os.devnull):
                self._doubts[f"reads the device or pipe {path}"] = None
        elif flags & (os.O_TRUNC | os.O_EXCL):
            self._make(Aspect.CONTENT, path)
        elif flags & os.O_APPEND and flags & os.O_WRONLY:  # A log, which others add to as well.
            self._left[Aspect.EXISTENCE, path] = None
        else:
            self._ask(Aspect.CONTENT, path)
            if writes:
                self._make(Aspect.CONTENT, path)

    def _overhear(self, inotify: Inotify) -> None:
        """Take in what only the kernel saw."""
        inotify.drain()
        if inotify.overflowed:
            self._doubts["opens more files than can be followed"] = None
        for path in sorted(inotify.opened - self._heard - self._made):
            aspect = Aspect.LISTING if os.path.isdir(path) else Aspect.CONTENT
            inside = path.startswith(self._home + os.sep) or path == self._home
            # Nothing tells whether it was asked for by a relative name or by an absolute one.
            for name in (path, os.path.relpath(path, self._home)) if inside else (path,):
                self._left[aspect, name] = None

    def _ask(self, aspect: Aspect, subject: str = "") -> None:
        key = aspect, subject
        if key in self._read or key in self._left or self._is_judged(*key):
            return
        on_disk = aspect not in (Aspect.VARIABLE, Aspect.ENVIRONMENT, Aspect.DIRECTORY)
        if on_disk and os.path.abspath(subject) in self._made:
            self._left[key] = None
            return
        if aspect is Aspect.CONTENT:
            self._statuses[subject] = look(Aspect.STATUS, subject)
        self._read[key] = look(*key)

    def _make(self, aspect: Aspect, path: str) -> None:
        self._left[aspect, path] = None
        if path in self._glances:
            self._read.pop((Aspect.EXISTENCE, path), None)
        if not os.path.isdir(path):  # What an existing folder lists is not the step's doing.
            self._made.add(os.path.abspath(path))

    def _is_judged(self, aspect: Aspect, subject: str) -> bool:
        if aspect not in (Aspect.CONTENT, Aspect.LISTING, Aspect.TREE):
            return False
        path = os.path.abspath(subject)
        while path not in self._judged and path != (parent := os.path.dirname(path)):
            path = parent
        return path in self._judged

    def _path(self, file: Any) -> str:
        """Empty for a descriptor, whose file was heard of when it was opened."""
        if isinstance(file, int):
            return ""
        path = os.curdir if file is None else os.fsdecode(file)
        return path if (here := os.getcwd()) == self._home else os.path.join(here, path)

    def _files_named(self, reach: Reach, missing: bool = True) -> list[str]:
        """Source files are left out: code is judged by its fingerprint, and `__file__` names one."""
        names = [name for name in {*reach.strings, *map(str, reach.paths)} if not name.endswith(".py")]
        files = list(filter(os.path.isfile, names))
        if missing and self._compiled:  # Compiled code may look for a file and do without.
            absent = [name for name in names if _FILE_NAME.fullmatch(name) and not os.path.lexists(name)]
            files += absent if len(absent) <= _MAX_MISSING else []
        return sorted(name for name in files if not self._is_judged(Aspect.CONTENT, name))

    def _folders(self) -> set[str]:
        """Where compiled code is likely to look: here, and in every folder that is named or holds what is."""
        names = {*self._reach.strings, *map(str, self._reach.paths)}
        folders = {folder for name in names for folder in (name, os.path.dirname(name)) if folder.strip("./")}
        return {os.curdir, *filter(os.path.isdir, folders)}
