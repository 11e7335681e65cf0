"""What one call of a step reads and writes besides its operands, and what it touches that cannot be checked later."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import filterfalse
from typing import Any

from .dependencies import ABSENT, RNGS, Aspect, Dependency, Effects, rng_state, state_of
from .fingerprints import Reach
from .hooks import CLOCKS, FOREIGN, NETWORK, SYSTEM, TIMERS, Caller, Inotify, listening
from .references import is_installed_file, is_standard

CLOCK = "reads the clock"
ENTROPY = "draws random numbers without a seed"
DATABASE = "uses a database"

# Nothing that these do on a step's behalf reaches its result.
_SILENT = {"importlib._bootstrap", "importlib._bootstrap_external", "logging", "warnings", "traceback", "tqdm.std"}
_PACKAGE_DATA = [Caller("importlib._bootstrap_external", "get_data"), Caller("pkgutil", "get_data")]
# These read the clock to time themselves or to stamp an archive, and draw entropy to name what is temporary.
_INCIDENTAL = {
    *("tempfile", "zipfile", "tarfile", "gzip", "asyncio", "concurrent", "multiprocessing", "filelock", "rich", "tqdm"),
    *("joblib", "matplotlib", "PIL", "sklearn", "torch", "transformers"),
}
_PANDAS_PARSER = "pandas.io.parsers.c_parser_wrapper"  # Before pandas 3, it times itself by the time of day.
# These reach outside the process, and raise no event.
_UNHEARD = {
    "linecache": "reads files through `linecache`, which keeps old copies",
    **dict.fromkeys(("ctypes", "_ctypes", "cffi"), "calls foreign code"),
    **dict.fromkeys(("duckdb", "lmdb", "MySQLdb", "oracledb", "psycopg", "psycopg2", "pyodbc"), DATABASE),
    **dict.fromkeys(("dbm", "shelve"), DATABASE),
    **dict.fromkeys(("grpc", "pycurl", "zmq"), NETWORK),
}
_LOOKUPS = {"globals()", "eval()", "exec()", "__import__()", "import_module", "sys.modules", "__subclasses__"}
# Functions that open a file in compiled code, by library.
_READERS = {
    "cv2": "imread|VideoCapture",
    "h5py": "File",
    "lightgbm": "Booster",
    "netCDF4": "Dataset",
    "onnxruntime": "InferenceSession",
    "polars": "(read|scan)_(csv|ipc|n?d?json|parquet)",
    "pyarrow": "read_(csv|feather|json|table)|ParquetFile|dataset|memory_map",
    "safetensors": "load_file|load_model|safe_open",
    "tokenizers": "from_file",
    "xarray": "(open|load)_(mf)?data(set|array)",
    "xgboost": "load_model",
}
_PATHS = {"os", "genericpath", "posixpath", "pathlib", "glob", "filecmp"}
_CALENDARS = {"datetime", "numpy", "pandas", "arrow", "pendulum"}
_FILE_NAME = re.compile(r"\S*\w\.[A-Za-z]\w*")
_MAX_MISSING = 100


def static_impurities(reach: Reach) -> Iterator[str]:
    """What the code shows, and a call would not: types written in C cannot be given patches."""
    yield from (f"uses a {kind}, whose state cannot be read" for kind in sorted(reach.opaque))
    yield from (_UNHEARD[library] for library in sorted(reach.libraries & _UNHEARD.keys()))
    aliased = {name for name in (*CLOCKS, *TIMERS) if f"built-in time.{name}" in reach.words}
    if aliased or (reach.words & {"now", "utcnow", "today"} and reach.libraries & _CALENDARS):
        yield CLOCK
    yield from (f"calls os.{name} under another name" for name in SYSTEM if f"built-in {os.name}.{name}" in reach.words)
    if reach.words & _LOOKUPS:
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
        self._impurities = dict.fromkeys(static_impurities(reach))
        self._read: dict[tuple[Aspect, str], str] = {}
        """Each state as it was when the step first asked."""
        self._left: dict[tuple[Aspect, str], None] = {}
        """What is to be looked at once the step is done, since the step made it so."""
        self._made: set[str] = set()
        self._heard: set[str] = set()
        self._checked: set[str] = set()
        """Paths whose existence only a library has asked about, as many do before they write."""
        self._generators = {name: rng_state(name) for name in RNGS}
        self._seeded: set[str] = set()
        self._twisters: list[Any] = []
        self._named = {name: state_of(Aspect.CONTENT, name) for name in self._files_named(reach)}
        self._statuses: dict[str, str] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        for cached in self._reach.caches:  # A hit would hide what the first call read.
            cached.cache_clear()
        if self._inotify:
            self._inotify.start(self._folders())
        elif self._compiled:
            for folder in filter(os.path.isdir, map(str, self._reach.paths)):
                self._depend(Aspect.TREE, folder)
        with listening(self._on_event):
            yield
        opened = (
            self._on_kernel_events(self._inotify)
            if self._inotify
            else map(os.path.abspath, (*self._named, *self._judged))
        )
        if not any(os.path.isfile(path) for path in opened if path not in self._heard):
            for library in sorted(self._reach.libraries & _READERS.keys()):
                if any(re.fullmatch(rf"({_READERS[library]})(\(\))?", word) for word in self._reach.words):
                    self._impurities[f"reads a file through {library} that could not be found; pass it as an input"] = (
                        None
                    )

    def effects(self, result: Reach) -> Effects:
        """After the call. A string in its result stands for the file that it names, as it is now."""
        for name, before in self._named.items():
            if (path := os.path.abspath(name)) not in self._heard and path not in self._made:
                self._left[Aspect.CONTENT, name] = None
                if before != ABSENT:  # If not, compiled code made it or nothing did.
                    self._read.setdefault((Aspect.CONTENT, name), before)
        # A library that looks for a file and does not open it, as `torch.jit.load`, leaves that to compiled code.
        checked = (path for path in self._checked if os.path.isfile(path) and os.path.abspath(path) not in self._heard)
        for name in (*filterfalse(is_installed_file, checked), *self._files_named(result, missing=False)):
            self._left[Aspect.CONTENT, name] = None
        # A file that changed under the call gets two states, and so can never match.
        for name, status in self._statuses.items():
            if state_of(Aspect.STATUS, name) != status:
                self._left[Aspect.CONTENT, name] = None
        self._judged.update(map(os.path.abspath, result.paths))
        left = {key: state_of(*key) for key in self._left if not self._is_judged(*key)}
        dependencies = dict.fromkeys(Dependency(*key, state) for key, state in (*self._read.items(), *left.items()))

        states = {name: rng_state(name) for name in self._generators}
        if any(twister.seed_seq is not None for twister in self._twisters):
            self._impurities[ENTROPY] = None
        for name in states.keys() - self._seeded:
            if states[name] != self._generators[name]:
                self._impurities[f"draws from the shared generator of {name} without seeding it"] = None
        return Effects(
            tuple(dependencies), tuple(self._impurities), tuple((name, states[name]) for name in self._seeded)
        )

    def _on_event(self, event: str, arguments: tuple[Any, ...], callers: list[Caller]) -> None:
        try:
            if event == "exec":  # An import may read only the compiled copy of its source.
                source = getattr(arguments[0], "co_filename", "")
                if os.path.isfile(source) and not is_installed_file(source):
                    self._depend(Aspect.CONTENT, source)
                return
            if event in ("open", "os.listdir", "os.scandir") and (path := self._path(arguments[0])):
                self._heard.add(os.path.abspath(path))
                if self._inotify:
                    self._inotify.drain()
            if callers[:2] == _PACKAGE_DATA or not any(caller.module in _SILENT for caller in callers):
                self._on_files(event, arguments, callers)
                self._on_the_rest(event, arguments, callers)
        except Exception as error:  # The call itself will meet a bad argument, and must not meet ours.
            self._impurities[f"could not be followed through {event} ({type(error).__name__})"] = None

    def _on_files(self, event: str, arguments: tuple[Any, ...], callers: list[Caller]) -> None:
        match event, arguments:
            case "open", (0, *_):
                self._impurities[FOREIGN["builtins.input"]] = None
            case "open", (file, _, flags) if path := self._path(file):
                self._open(path, flags)
                if "fstat" in self._reach.words:
                    self._depend(Aspect.STATUS, path)
                # What is then reached through the descriptor is reported without its folder.
                if os.path.isdir(path) and not flags & os.O_RDWR and all(by.module != "shutil" for by in callers):
                    self._depend(Aspect.TREE, path)
            case "os.listdir" | "os.scandir", (folder,) if path := self._path(folder):
                self._depend(Aspect.LISTING, path)
                if event == "os.scandir" and "stat" in self._reach.words and os.path.isdir(path):
                    for name in os.listdir(path):  # `DirEntry.stat` raises no event.
                        self._depend(Aspect.STATUS, os.path.join(path, name))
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
                self._depend(aspect, source)
                self._make(aspect, target)
            case "sqlite3.connect", (database,) if os.fsdecode(database) not in (":memory:", ""):
                self._impurities[DATABASE] = None

    def _on_the_rest(self, event: str, arguments: tuple[Any, ...], callers: list[Caller]) -> None:
        owner, _, name = event.partition(".")
        incidental = any(caller.module.partition(".")[0] in _INCIDENTAL for caller in callers)
        match event, arguments:
            case _ if event in FOREIGN:
                self._impurities[FOREIGN[event]] = None
            case "environ.__getitem__", (_, variable):
                self._depend(Aspect.VARIABLE, os.fsdecode(variable))
            case "environ.__iter__" | "environ.__len__", _:
                self._depend(Aspect.ENVIRONMENT)
            case "os.putenv" | "os.unsetenv", (variable, *_):
                self._left[Aspect.VARIABLE, os.fsdecode(variable)] = None
            case "os.getcwd" | "os.getcwdb" | "os.chdir", _:
                self._depend(Aspect.DIRECTORY)
                self._left[Aspect.DIRECTORY, ""] = None
            case "os.getpid" | "os.statvfs", _ if not callers or name == "statvfs":
                self._impurities[f"calls {event}"] = None
            case _ if owner == "time":
                reader = callers[0].module if callers else None
                times_itself = (name in TIMERS and reader not in (None, "timeit")) or reader == _PANDAS_PARSER
                if len(arguments) - arguments.count(None) < CLOCKS.get(name, 2) and not (incidental or times_itself):
                    self._impurities[CLOCK] = None
            case ("random.seed" | "numpy.seed" | "torch.manual_seed", (seed, *_)) if seed is not None:
                if rng_state(owner) == self._generators[owner]:
                    self._seeded.add(owner)
            case "Random.seed", (_, seed, *_) if seed is not None:
                pass
            case "numpy.RandomState", (twister,):
                self._twisters.append(twister)
            case _ if name == "seed" or name.endswith("urandom"):
                if not any(caller.module.partition(".")[0] in ("tempfile", "multiprocessing") for caller in callers):
                    self._impurities[ENTROPY] = None

    def _inspect(self, path: str, callers: list[Caller], measures: bool) -> None:
        """One system call serves `exists`, `getsize` and `getmtime`, so only its callers tell what is wanted."""
        by_library = any(caller.module.partition(".")[0] not in _PATHS for caller in callers)
        if not by_library:
            self._checked.discard(path)
        elif (Aspect.EXISTENCE, path) not in self._read:
            self._checked.add(path)
        self._depend(Aspect.EXISTENCE, path)
        asker = next((caller.function for caller in callers if caller.function not in ("stat", "lstat")), None)
        if measures and asker in (None, "getsize", "getmtime", "getctime", "getatime"):
            self._depend(Aspect.CONTENT if by_library and asker == "getsize" else Aspect.STATUS, path)

    def _open(self, path: str, flags: int) -> None:
        writes = flags & (os.O_WRONLY | os.O_RDWR)
        if os.path.exists(path) and not os.path.isfile(path):
            if not (os.path.isdir(path) or flags & os.O_WRONLY or path == os.devnull):
                self._impurities[f"reads the device or pipe {path}"] = None
        elif flags & (os.O_TRUNC | os.O_EXCL):
            self._make(Aspect.CONTENT, path)
        elif flags & os.O_APPEND and flags & os.O_WRONLY:  # A log, which others add to as well.
            self._left[Aspect.EXISTENCE, path] = None
        else:
            self._depend(Aspect.CONTENT, path)
            if writes:
                self._make(Aspect.CONTENT, path)

    def _on_kernel_events(self, inotify: Inotify) -> set[str]:
        """Take in what only the kernel saw, and give all that it saw."""
        inotify.drain()
        if inotify.overflowed:
            self._impurities["opens more files than can be followed"] = None
        for path in sorted(inotify.opened - self._heard - self._made):
            aspect = Aspect.LISTING if os.path.isdir(path) else Aspect.CONTENT
            inside = path.startswith(self._home + os.sep) or path == self._home
            # Nothing tells whether it was asked for by a relative name or by an absolute one.
            for name in (path, os.path.relpath(path, self._home)) if inside else (path,):
                self._left[aspect, name] = None
        return inotify.opened

    def _depend(self, aspect: Aspect, subject: str = "") -> None:
        key = aspect, subject
        if key in self._read or key in self._left or self._is_judged(*key):
            return
        on_disk = aspect not in (Aspect.VARIABLE, Aspect.ENVIRONMENT, Aspect.DIRECTORY)
        if on_disk and os.path.abspath(subject) in self._made:
            self._left[key] = None
            return
        if aspect is Aspect.CONTENT:
            self._statuses[subject] = state_of(Aspect.STATUS, subject)
        self._read[key] = state_of(*key)

    def _make(self, aspect: Aspect, path: str) -> None:
        self._left[aspect, path] = None
        if path in self._checked:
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
