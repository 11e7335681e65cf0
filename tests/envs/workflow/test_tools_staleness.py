"""Two tables of ordinary steps: those that must be computed again after a change, and those that must be reused.

Each case is the source of a user's module, which is loaded afresh for each run on one cache. `K` is a number.
"""

import builtins
import csv
import decimal
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import chdir
from importlib import invalidate_caches
from itertools import product
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch

from tensegra.envs.workflow.tools import Outcome, Pipeline, Step

PRELUDE = """
import csv, datetime, glob, json, logging, os, random, re, shutil, sqlite3, subprocess, sys, tempfile, threading, time
import numpy as np, pandas as pd, torch
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, singledispatch
from pathlib import Path
from safetensors.torch import load_file, save_file
def put(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(str(text))
"""
OUT = "def out() -> object:"
RATE = "put('rate.txt', K)\n"
TABLE = "put('d.csv', 'a\\nK\\n')\n"
WEIGHTS = "os.makedirs('m', exist_ok=True); save_file({'w': torch.tensor(K)}, 'm/w.safetensors')\n"
FILES = "for i in range(K): put(f'parts/{i}.txt', 1)\n"
FLAG = "if K == 3: put('flag', '')\n"
SETTING = "os.environ['RATE'] = 'K'\n"
HELPER = "put('own_helper.py', 'VALUE = K\\ndef get(): return VALUE')\n"
DATABASE = "db = sqlite3.connect('d.db'); db.execute('PRAGMA user_version = K')\n"

# What is watched: the step gives K, is reused while nothing changes, and names the change.
WATCHED = {
    "input as str": (TABLE + "INPUTS = {'n': 'd.csv'}\ndef out(n: str) -> object: return pd.read_csv(n).a[0]", "d.csv"),
    "input in a container": (
        RATE + "INPUTS = {'n': {'a': ['rate.txt']}}\ndef out(n: dict) -> int: return int(open(n['a'][0]).read())",
        "rate.txt",
    ),
    "input is a folder as str": (
        FILES + "INPUTS = {'n': 'parts'}\ndef out(n: str) -> int: return len(os.listdir(n))",
        "listing of parts",
    ),
    "sibling of an input": (
        RATE + "put('rate.csv', 0); INPUTS = {'n': Path('rate.csv')}\n"
        "def out(n: Path) -> int: return int(n.with_suffix('.txt').read_text())",
        "rate.txt",
    ),
    "returned as str": (
        "def clean() -> str: Path('c.txt').write_text('K'); return 'c.txt'\n"
        "def out(clean: str) -> int: return int(Path(clean).read_text())\nSTEPS = [clean, out]",
        "c.txt",
    ),
    "written and not returned": (
        "def clean() -> None: put('c.txt', K)\n"
        "def out(clean: None) -> int: return int(open('c' + '.txt').read())\nSTEPS = [clean, out]",
        "c.txt",
    ),
    "global str": (f"{RATE}NAME = 'rate.txt'\n{OUT} return int(open(NAME).read())", "rate.txt"),
    "global folder": (f"{RATE}ROOT = Path('.')\n{OUT} return int((ROOT / 'rate.txt').read_text())", "rate.txt"),
    "os.open": (f"{RATE}{OUT} return int(os.read(os.open('rate.txt', os.O_RDONLY), 9))", "rate.txt"),
    "numpy text": (f"{RATE}{OUT} return np.loadtxt('.'.join(['rate', 'txt']))", "rate.txt"),
    "numpy map": (f"np.save('a.npy', [K])\n{OUT} return np.load('a.npy', mmap_mode='r')[0]", "a.npy"),
    "torch.load": (f"torch.save(torch.tensor(K), 'a.pt')\n{OUT} return torch.load('a.pt')", "a.pt"),
    "compiled reader": (f"{WEIGHTS}{OUT} return load_file('m/w.safetensors')['w']", "w.safetensors"),
    "compiled reader of a file that appears": (
        f"if K == 3: Path('a.bin').write_bytes(b'\\3')\n{OUT}\n"
        " try: return torch.from_file('a.bin', size=1, dtype=torch.uint8).item()\n except RuntimeError: return 2",
        "a.bin",
    ),
    "compiled reader, built name": (
        f"{WEIGHTS}{OUT} return load_file('/'.join('mw') + '.safetensors')['w']",
        "w.safetensors",
    ),
    "cached reader": (
        f"{RATE}@cache\ndef rate(): return int(open('.'.join(['rate', 'txt'])).read())\nrate()\n{OUT} return rate()",
        "rate.txt",
    ),
    "thread": (
        f"{RATE}{OUT}\n with ThreadPoolExecutor() as pool:\n"
        "  return int(pool.submit(Path('rate').with_suffix('.txt').read_text).result())",
        "rate.txt",
    ),
    "copied file": (f"{RATE}{OUT} return int(open(shutil.copy('rate.txt', 'b')).read())", "rate.txt"),
    "link": (
        "put('2', 2); put('3', 3); Path('now').unlink(missing_ok=True); os.symlink('K', 'now')\n"
        f"{OUT} return int(Path('now').resolve().name)",
        "now",
    ),
    "glob": (f"{FILES}{OUT} return len(glob.glob('parts/*.txt'))", "listing of parts"),
    "rglob": (f"{FILES}{OUT} return len(list(Path('parts').rglob('*.txt')))", "listing of parts"),
    "walk": (f"{FILES}{OUT} return sum(len(files) for *_, files in os.walk('parts'))", "listing of parts"),
    "listing after mkdir": (
        f"{FILES}{OUT} os.makedirs('parts', exist_ok=True); return len(os.listdir('parts'))",
        "listing of parts",
    ),
    "exists": (f"{FLAG}{OUT} return 2 + os.path.exists('flag')", "existence of flag"),
    "is_file": (f"{FLAG}{OUT} return 2 + Path('flag').is_file()", "existence of flag"),
    "access": (f"{FLAG}{OUT} return 2 + os.access('flag', os.R_OK)", "existence of flag"),
    "failed open": (f"{FLAG}{OUT}\n try: open('flag').close(); return 3\n except OSError: return 2", "flag"),
    "size": (
        f"put('s', 'x' * K); os.utime('s', (1, 1))\n{OUT} return os.path.getsize(chr(115))",
        "size or time of s",
    ),
    "time of an entry": (
        f"put('parts/a', 0); os.utime('parts/a', (K, K))\n{OUT} return [*os.scandir('parts')][0].stat().st_mtime",
        "size or time",
    ),
    "environ": (f"{SETTING}{OUT} return int(os.environ['RATE'])", "variable RATE"),
    "getenv": (f"{SETTING}from os import getenv\n{OUT} return int(getenv('RATE'))", "variable RATE"),
    "environ by name": (f"{SETTING}from os import environ\n{OUT} return int(environ.get('RATE'))", "variable RATE"),
    "expandvars": (f"{SETTING}{OUT} return int(os.path.expandvars('$RATE'))", "variable RATE"),
    "absent variable": (f"if K == 3: {SETTING}{OUT} return 2 + ('RATE' in os.environ)", "variable RATE"),
    "all variables": (f"if K == 3: {SETTING}{OUT} return 2 + list(os.environ).count('RATE')", "set of environment"),
    "cwd": (f"os.makedirs('K', exist_ok=True); os.chdir('K')\n{OUT} return int(Path.cwd().name)", "working directory"),
    "relative name": (f"put('K/r', K); os.chdir('K')\n{OUT} return int(open('r').read())", "its file r"),
    "argv": (f"sys.argv = ['run', 'K']\n{OUT} return int(sys.argv[1])", "sys.argv"),
    "helper": (f"{HELPER}import own_helper\n{OUT} return own_helper.get()", "own_helper.get"),
    "lazy helper": (f"{HELPER}{OUT} from own_helper import get; return get()", "own_helper.get"),
    "script": (f"{HELPER}import runpy\n{OUT} return runpy.run_path('own_helper.py')['VALUE']", "own_helper.py"),
    "closure": (f"def make(k):\n {OUT} return k\n return out\nout = make(K)", "k changed"),
    "default": ("def out(k: int = K) -> int: return k", "its code"),
    "partial": ("def f(k: int) -> int: return k\nout = partial(f, K)", "its code"),
    "class attribute": (f"class C: k = K\n{OUT} return C.k", "C changed"),
    "special attribute": (f"class C: __version__ = K\n{OUT} return C.__version__", "C changed"),
    "metaclass": (f"class M(type): k = K\nclass C(metaclass=M): ...\n{OUT} return C.k", "C changed"),
    "unpickled attribute": (f"class C:\n def __getstate__(_): ...\nc = C(); c.k = K\n{OUT} return c.k", "c changed"),
    "a patch": (f"csv.OWN = lambda: K\n{OUT} return csv.OWN()", "csv.OWN"),
    "pandas's option": (
        f"pd.options.display.precision = K\n{OUT} return pd.Series([1 / 3]).to_string().count('3')",
        "setting of pandas",
    ),
    "descriptor of a folder": (
        f"{FILES}{OUT} return sum(len(found[2]) for found in os.fwalk('parts'))",
        "folder parts",
    ),
    "bound method": ("class C:\n def f(self) -> int: return self.k\nc = C(); c.k = K; out = c.f", "its code"),
    "dispatch": (f"@singledispatch\ndef f(x): ...\nf.register(int, lambda x: K)\n{OUT} return f(0)", "f changed"),
    "view": (f"VALUES = dict(a=K).values()\n{OUT} return sum(VALUES)", "VALUES"),
    "weights": (
        f"net = torch.nn.Linear(1, 1, bias=False); net.weight.data.fill_(K)\n{OUT} return net(torch.ones(1)).item()",
        "net changed",
    ),
    "query": (f"N = K\n{OUT} return len(pd.DataFrame(dict(a=range(9))).query('a < @N'))", "N changed"),
    "a logger's level": (f"log = logging.getLogger('own'); log.setLevel(K)\n{OUT} return log.level", "logger's level"),
    "a parent logger's level": (
        f"logging.getLogger('own').setLevel(K)\n{OUT} return logging.getLogger('own.part').getEffectiveLevel()",
        "logger's level",
    ),
    "a new builtin": (f"import builtins; builtins.OWN = K\n{OUT} return OWN", "OWN changed"),
    "a builtin's alias": (f"import builtins; builtins.OWN = [min, max][K - 2]\n{OUT} return OWN(2, 3)", "OWN changed"),
    "a function's name": (f"def f(): ...\nf.__name__ = 'K'\n{OUT} return int(f.__name__)", "f changed"),
    "gradient mode": (f"torch.set_grad_enabled(K == 3)\n{OUT} return 2 + torch.is_grad_enabled()", "setting of torch"),
    "NumPy's errors": (
        f"np.seterr(divide='raise' if K == 3 else 'ignore')\n{OUT}\n"
        " try: np.ones(1) / 0; return 2\n except FloatingPointError: return 3",
        "setting of numpy",
    ),
    "a package's data": (
        "put('own_package/__init__.py', ''); put('own_package/d', K); import pkgutil, own_package\n"
        f"{OUT} return int(pkgutil.get_data('own_package', 'd'))",
        "own_package/d",
    ),
    "a file that a library hands to compiled code": (
        "put('.m/m', ''); net = torch.jit.trace(lambda x: x * K, torch.ones(1))\n"
        "if not os.path.exists('K'): put('K', ''); net.save('.m/m.pt')\n"
        f"{OUT} return torch.jit.load(os.sep.join(['.' + 'm'.lower(), 'm.pt']))(torch.ones(1)).item()",
        "m.pt",
    ),
    "a method added to a library": (
        f"pd.DataFrame.own = lambda _: K\n{OUT} return pd.DataFrame().own()",
        "DataFrame.own",
    ),
    "a dialect": (
        f"csv.register_dialect('own', delimiter='K')\n{OUT} return len(next(csv.reader(['a2b3c3d'], 'own')))",
        "setting of csv",
    ),
    "a library's constant": (f"csv.OWN = K\n{OUT} return csv.OWN", "csv.OWN"),
    "a library's setting": (
        f"import decimal; decimal.getcontext().prec = K\n{OUT} return len(str(decimal.Decimal(1) / 3)) - 2",
        "setting of decimal",
    ),
}

# What cannot be watched: the step is computed at every run, and says why.
UNWATCHED = {
    "traced model": ("net = torch.jit.trace(torch.nn.ReLU(), torch.ones(1))", "net(torch.ones(1))", "cannot be read"),
    "generator": ("ones = (1 for _ in range(9))", "next(ones)", "generator"),
    "open file": (RATE + "file = open('rate.txt')", "file.read()", "TextIOWrapper"),
    "thread-local": ("local = threading.local(); local.k = K", "local.k", "_local"),
    "held connection": (DATABASE, "db.execute('PRAGMA user_version').fetchone()", "Connection"),
    "sqlite": (DATABASE, "sqlite3.connect('d.db').execute('PRAGMA user_version').fetchone()", "database"),
    "subprocess": ("", "subprocess.check_output(['echo'])", "another process"),
    "system": ("", "os.system('true')", "another process"),
    "ctypes": ("import ctypes", "ctypes.CDLL(None).abs(1)", "foreign code"),
    "device": ("", "open('/dev/urandom', 'rb').read(1)", "device"),
    "stdin": ("", "sys.stdin.isatty()", "standard input"),
    "time": ("", "time.time()", "clock"),
    "time by name": ("from time import time as tick", "tick()", "clock"),
    "timer": ("", "time.perf_counter()", "clock"),
    "strftime": ("", "time.strftime('%Y')", "clock"),
    "now": ("from datetime import datetime", "datetime.now()", "clock"),
    "today": ("", "datetime.date.today()", "clock"),
    "default factory": (
        "@dataclass\nclass C: at: object = field(default_factory=datetime.datetime.now)",
        "C().at",
        "clock",
    ),
    "pandas's now": ("", "pd.Timestamp('now')", "clock"),
    "a library's clock": ("import email.utils", "email.utils.formatdate()", "clock"),
    "random": ("random.seed(0)", "random.random()", "generator of random"),
    "random by name": ("from random import random as draw", "draw()", "generator of random"),
    "seeded too late": ("", "random.random(), random.seed(0)", "generator of random"),
    "numpy": ("", "np.random.rand()", "generator of numpy"),
    "sample": ("", "pd.Series(range(9)).sample(1)", "generator of numpy"),
    "torch": ("", "torch.rand(1)", "generator of torch"),
    "Random": ("", "random.Random().random()", "without a seed"),
    "default_rng": ("", "np.random.default_rng().random()", "without a seed"),
    "RandomState": ("", "np.random.RandomState().rand()", "without a seed"),
    "uuid": ("import uuid", "uuid.uuid4()", "without a seed"),
    "held generator": ("rng = np.random.default_rng(0)", "rng.random()", "changes rng"),
    "side effect": ("seen = []", "seen.append(1)", "changes seen"),
    "stat by name": ("from os import stat", "stat('.').st_size", "os.stat"),
    "compiled reader, far away": (
        "os.makedirs('.m', exist_ok=True); save_file({'w': torch.tensor(K)}, '.m/w')",
        "load_file('.M/W'.lower())",
        "through safetensors",
    ),
    "subclasses": ("class Base: ...", "len(Base.__subclasses__())", "by a string"),
    "globals": ("N = K", "globals()['N']", "by a string"),
    "eval": ("N = K", "eval('N')", "by a string"),
    "import_module": (HELPER + "import importlib", "importlib.import_module('own_helper').VALUE", "by a string"),
}

PURE = {
    "arithmetic": f"{OUT} return sum(i * i for i in range(9))",
    "print": f"{OUT} print('working', file=sys.stderr); print('done')",
    "logging": f"log = logging.getLogger('own')\n{OUT} log.warning('working')",
    "a log file": f"{OUT} logging.basicConfig(filename='run.log', force=True); logging.warning('working')",
    "warning": f"import warnings\n{OUT}\n with warnings.catch_warnings(record=True): warnings.warn('careful')",
    "progress bar": f"from tqdm import tqdm\n{OUT} return sum(tqdm(range(9)))",
    "sleep": f"{OUT} time.sleep(0.001)",
    "dates": f"{OUT} return datetime.datetime.strptime('2020', '%Y').strftime('%y'), time.gmtime(0).tm_year",
    "text": f"WORD = re.compile('a')\n{OUT} return json.dumps(WORD.findall('a/b.c'.split('/')[0] + '.' + '\\0.x'))",
    "lock": f"LOCK = threading.Lock()\n{OUT}\n with LOCK: return 1",
    "classes": "import abc, enum, typing\nclass E(enum.Enum): A = 1\nclass N(typing.NamedTuple): a: int\n"
    "@dataclass\nclass C(abc.ABC):\n e: E = E.A\n @cached_property\n def n(self): return N(1)\n"
    f"{OUT} return C(), C().n",
    "memoised": f"@cache\ndef fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\n{OUT} return fib(20)",
    "numpy": f"A = np.eye(3)\n{OUT} return np.linalg.inv(A @ A), np.median(A)",
    "pandas": f"F = pd.DataFrame(dict(a=[1, 1], b=['x', 'y']))\n"
    f"{OUT} return F.groupby('b').a.sum(), str(F.describe())",
    "pandas's files": f"{TABLE}{OUT} pd.read_csv('d.csv').to_csv('e.csv'); return 'e.csv'",
    "scipy, imported late": f"{OUT} from scipy import stats; return stats.norm.cdf(0)",
    "torch": f"torch.manual_seed(0); net = torch.nn.Linear(2, 2).eval()\n"
    f"@torch.no_grad()\n{OUT} return net(torch.ones(2))",
    "training": f"{OUT}\n torch.manual_seed(0); net = torch.nn.Linear(2, 1)\n"
    " adam = torch.optim.Adam(net.parameters())\n"
    " for (x,) in torch.utils.data.DataLoader([(torch.ones(2),)] * 2, shuffle=True):\n"
    "  net(x).sum().backward(); adam.step()\n"
    " return net",
    "torch.save": f"{OUT} torch.save(torch.ones(1), 'a.pt'); return torch.load('a.pt')",
    "figure": f"{OUT} from matplotlib.figure import Figure; f = Figure(); f.gca().plot([1, 2]); f.savefig('f.png')",
    "seeded": f"{OUT} random.seed(1); np.random.seed(1); return random.random(), np.random.rand()",
    "own generators": f"{OUT} return random.Random(1).random(), np.random.default_rng(1).random(), "
    "pd.Series(range(9)).sample(2, random_state=1), torch.rand(1, generator=torch.Generator().manual_seed(1))",
    "threads": f"{OUT}\n with ThreadPoolExecutor() as pool: return list(pool.map(abs, range(9)))",
    "temporary files": f"{OUT}\n with tempfile.TemporaryDirectory() as folder:\n"
    "  put(folder + '/a', 1); return len(os.listdir(folder))",
    "a new folder": f"{OUT} os.makedirs('o', exist_ok=True); np.savez('o/a.npz', a=1); return 'o'",
    "sqlite in memory": f"{OUT} return sqlite3.connect(':memory:').execute('SELECT 1').fetchone()",
}  # fmt: skip


def run(source, cache, k=2, pure=False, **options):
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]
    invalidate_caches()
    sys.modules["own_steps"] = module = ModuleType("own_steps")
    with chdir(cache.parent):
        exec(PRELUDE + re.sub(r"\bK\b|(?<=\\n)K", str(k), source), vars(module))
        inputs, steps = getattr(module, "INPUTS", {}), getattr(module, "STEPS", [Step("out", module.out, pure=pure)])
        return Pipeline({name: type(value) for name, value in inputs.items()}, steps, cache=cache).run(
            inputs, **options
        )


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Whatever a case sets for the whole process is put back."""
    monkeypatch.setenv("RATE", "")
    monkeypatch.delenv("RATE")
    monkeypatch.setattr(csv, "OWN", None, raising=False)
    monkeypatch.setattr(pd.DataFrame, "own", None, raising=False)
    monkeypatch.setattr(builtins, "OWN", None, raising=False)
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    with decimal.localcontext(), pd.option_context("display.precision", 6), np.errstate(), torch.enable_grad():
        yield tmp_path / "cache.db"
    if "own" in csv.list_dialects():
        csv.unregister_dialect("own")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("case", "policy"), [*product(WATCHED, ["validate_all"]), *product(list(WATCHED)[4::8], ["reuse_by_key"])]
)
def test_a_step_is_reused_until_what_it_read_changes(case, policy, cache):
    if "built name" in case and sys.platform != "linux":
        pytest.skip("needs inotify")
    source, cause = WATCHED[case]
    first, same, changed = (run(source, cache, k, policy=policy) for k in (2, 2, 3))
    assert (first["out"], same["out"], changed["out"]) == (2, 2, 3)
    assert same.computed == [], same
    assert cause in " ".join(map(str, changed.why("out")))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize("case", UNWATCHED)
def test_a_step_that_cannot_be_watched_is_computed_at_every_run_and_says_why(case, cache):
    setup, expression, reason = UNWATCHED[case]
    first, second = (run(f"{setup}\n{OUT} return {expression}", cache) for _ in range(2))
    assert (first.computed, second.computed) == (["out"], ["out"])
    assert "not reusable" in str(first)
    assert reason in " ".join(map(str, second.why("out")))


def test_a_step_that_asks_a_server_is_computed_at_every_run(cache):
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = f"import socket\n{OUT} socket.create_connection({server.getsockname()}).close()"
        assert [run(source, cache).computed for _ in range(2)] == [["out"], ["out"]]
        assert "uses the network" in str(run(source, cache))


def test_unchanged_pure_steps_are_reused_by_another_process(tmp_path):
    """The other process computes them, since there the libraries' first imports fall within the calls."""
    subprocess.run([sys.executable, __file__, tmp_path], env=dict(os.environ), check=True, capture_output=True)
    again = {name: run(source, tmp_path / name / "cache.db") for name, source in PURE.items()}
    assert {name: str(found) for name, found in again.items() if found.reused != ["out"]} == {}


@pytest.mark.parametrize("spoil", [Path.unlink, lambda file: file.write_text("edited")], ids=["deleted", "edited"])
@pytest.mark.parametrize(
    "write",
    [
        "put(name, K)",
        "put(name + '.tmp', K); os.replace(name + '.tmp', name)",
        "pd.Series([K]).to_csv(name)",
        "torch.save(K, name)",
        "save_file({'w': torch.tensor(K)}, name)",
    ],
)
def test_a_file_that_a_step_wrote_is_written_again_once_it_is_spoiled(write, spoil, cache):
    if sys.platform != "linux" and "save" in write:
        pytest.skip("needs inotify")
    source, file = f"{OUT} name = '.'.join('ab'); {write}", cache.with_name("a.b")
    run(source, cache)
    written = file.read_bytes()
    assert run(source, cache).reused == ["out"]
    spoil(file)
    assert (run(source, cache).computed, file.read_bytes()) == (["out"], written)


@pytest.mark.parametrize(
    ("before", "body"), [("S = [0]", "S[0] = K"), ("S = [0]", "global S; S = [K]"), ("", "global S; S = [K]")]
)
def test_a_variable_that_one_step_sets_reaches_the_next(before, body, cache):
    source = f"{before}\ndef set() -> None: {body}\ndef out(set: None) -> int: return S[0]\nSTEPS = [set, out]"
    assert [run(source, cache, k)["out"] for k in (2, 2, 3)] == [2, 2, 3]


@pytest.mark.parametrize("draw", ["random.random()", "np.random.rand()", "torch.rand(1).item()"])
def test_a_reused_step_leaves_the_generators_as_its_call_did(draw, cache):
    seed = "def seed() -> None: random.seed(1); np.random.seed(1); torch.manual_seed(1)"
    source = f"{seed}\ndef out(seed: None) -> float: return {draw}\nSTEPS = [seed, out]"
    first, second = run(source, cache), run(source, cache)
    assert (second.reused, second["out"]) == (["seed"], first["out"])


def test_vouching_waives_only_what_cannot_be_watched(cache):
    source = f"{RATE}{OUT} return int(subprocess.check_output(['cat', 'rate.txt']))"
    first, same, changed = (run(source, cache, k, pure=True) for k in (2, 2, 3))
    assert (first["out"], same.reused, changed["out"]) == (2, ["out"], 3)
    assert "vouched for" in str(same)
    assert run(source, cache, 3).computed == ["out"]


def test_an_unwatched_step_with_the_same_value_spares_its_readers(cache):
    source = "def late() -> bool: return time.time() > 0\ndef out(late: bool) -> int: return 1\nSTEPS = [late, out]"
    run(source, cache)
    assert run(source, cache).reused == ["out"]


def test_the_cache_keeps_no_variable_s_text(cache):
    run(f"os.environ['RATE'] = 'open sesame'\n{OUT} return len(os.environ['RATE'])", cache)
    assert b"sesame" not in cache.read_bytes()


def test_python_is_left_as_it_was_even_by_a_failure(cache):
    before = os.stat, time.time, dict(vars(type(os.environ)))
    check = "assert os.stat in os.supports_fd and pickle.loads(pickle.dumps(time.time)) == time.time"
    failed = run(f"import pickle\n{OUT} {check}; open(None)", cache)
    assert [(event.outcome, event.failure.detail[:9]) for event in failed.trace] == [(Outcome.FAILED, "TypeError")]
    assert (os.stat is before[0], time.time is before[1], dict(vars(type(os.environ)))) == (True, True, before[2])


if __name__ == "__main__":
    for name, source in PURE.items():
        (folder := Path(sys.argv[1], name)).mkdir()
        run(source, folder / "cache.db")
