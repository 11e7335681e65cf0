import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack

import pytest

from tensegra.cli import leases
from tensegra.cli.leases import lease


@pytest.fixture(autouse=True)
def two_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr(leases, "device_count", lambda: 2)
    monkeypatch.setattr(leases, "_used", set())
    monkeypatch.setattr(leases, "_free_memory", lambda: None)
    monkeypatch.setenv("TENSEGRA_LEASES", str(tmp_path / "leases"))
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)


def waiter(jobs_per_device):
    got = []

    def wait():
        with lease("auto", jobs_per_device) as device:
            got.append(device)

    thread = threading.Thread(target=wait, daemon=True)
    thread.start()
    thread.join(0.5)
    assert got == []
    return lambda: thread.join(30) or got


def test_the_least_loaded_device_goes_first_and_a_full_machine_waits():
    with ExitStack() as held:
        assert [held.enter_context(lease("cuda", 2)) for _ in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
        with lease("auto", 2):
            result = waiter(2)
        assert result() == ["cuda:1"]


def test_racing_jobs_never_overfill_a_device():
    together, taken = threading.Barrier(6), []

    def job():
        with lease("auto", 3) as device:
            taken.append(device)
            together.wait(30)

    threads = [threading.Thread(target=job) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert Counter(taken) == {"cuda:0": 3, "cuda:1": 3}


def test_a_dead_process_frees_its_device():
    script = "from tensegra.cli import leases as l; l.device_count = lambda: 2\nwith l.lease('auto', 1) as d: input(d)"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.read(6) == b"cuda:0"
        with lease("auto", 1):
            result = waiter(1)
            other.kill()
            assert result() == ["cuda:0"]


def test_devices_are_known_by_their_place_in_the_machine(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,2")
    with lease("auto", 1) as third:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
        with lease("auto", 2) as fifth:
            assert (third, fifth) == ("cuda:0", "cuda:0")


def test_each_slurm_job_has_its_own_devices(monkeypatch):
    with ExitStack() as held:
        for job in ("11", "12"):
            monkeypatch.setenv("SLURM_JOB_ID", job)
            assert held.enter_context(lease("auto", 1)) == "cuda:0"


@pytest.mark.parametrize(("device", "count"), [("cpu", 2), ("cuda:1", 2), ("auto", 0), ("cuda", 0)])
def test_a_named_device_or_a_machine_with_none_takes_no_lease(monkeypatch, tmp_path, device, count):
    monkeypatch.setattr(leases, "device_count", lambda: count)
    with lease(device, 1) as given:
        assert given == device
    assert list(tmp_path.iterdir()) == []
