"""A job that needs no torch, so that a launcher's processes are cheap. Its `split` setting says how it behaves."""

import json
import os
import signal
import time

from tensegra.errors import InputError


def job(settings, out):
    out.mkdir(parents=True, exist_ok=True)
    act, start = settings.get("act", settings["split"]), time.time()
    with (out / "pids").open("a") as pids:
        pids.write(f"{os.getpid()}\n")
    print("chatter")
    if act == "native":
        os.write(2, b"native chatter\n")
    if act == "mistake":
        raise InputError("no [bold]such[/] thing")
    if act == "bug":
        raise ZeroDivisionError("oh")
    if act == "killed":
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGKILL)
    if act == "bystander" and len((out / "pids").read_text().split()) == 1:
        time.sleep(60)
    if act == "slow":
        time.sleep(0.5)
    if act == "endless":
        try:
            time.sleep(60)
        finally:
            (out / "unwound").touch()
    seen = {name: os.environ.get(name) for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")}
    seen |= {"settings": settings, "device": settings["device"], "cwd": os.getcwd(), "start": start, "end": time.time()}
    metrics = {"success": {"mean": settings["seed"] / 10, "low": 0, "high": 1, "n": 1}}
    metrics |= {"utility": metrics["success"], "flops": metrics["success"]}
    (out / "summary.json").write_text(json.dumps({"format": 1, "metrics": metrics, **seen}))
