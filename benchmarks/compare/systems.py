"""The systems that are compared, and running one of them in a process of its own."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.compare import peers
from benchmarks.compare.method import Case, Result
from benchmarks.manual import ROOT


class Entry(NamedTuple):
    title: str
    library: str  # the module on_<library> runs it
    options: dict[str, Any]
    is_release: bool = False  # with the first release's mylib, and not the checkout's


SYSTEMS = {"torch": Entry("Plain torch", "torch", {})}
for protocol in ("additive", "aby3", "privc"):
    SYSTEMS[protocol] = Entry(f"`{protocol}`, processes", "mylib", {"protocol": protocol, "in_process": False})
    SYSTEMS[f"{protocol}-in-process"] = Entry(
        f"`{protocol}`, in-process", "mylib", {"protocol": protocol, "in_process": True}
    )
SYSTEMS |= {
    "prepared": Entry("`additive`, prepared", "mylib", SYSTEMS["additive"].options | {"prepared": True}),
    "release-additive": Entry("0.1.0, `additive`", "mylib", SYSTEMS["additive"].options, is_release=True),
    "release-aby3": Entry("0.1.0, `aby3`", "mylib", SYSTEMS["aby3"].options, is_release=True),
    "crypten": Entry("CrypTen", "crypten", {"provider": "TFP"}),
    "crypten-dealer": Entry("CrypTen with dealer", "crypten", {"provider": "TTP"}),
    "spu-semi2k": Entry("SPU SEMI2K", "spu", {"protocol": "SEMI2K", "parties": 2}),
    "spu-aby3": Entry("SPU ABY3", "spu", {"protocol": "ABY3", "parties": 3}),
}
TAKE_TURNS = ("torch", "prepared", "additive", "release-additive", "aby3", "release-aby3")


def python_for(entry: Entry) -> str:
    return peers.install(entry.library) if entry.library in peers.PACKAGES else sys.executable


def run_system(entry: Entry, cases: list[Case], runs: int, **options: Any) -> dict[str, Result]:
    """Raises CalledProcessError if the system fails. Its traceback goes to the terminal."""
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder) / "job"
        job.write_bytes(pickle.dumps((cases, runs, entry.options | options), protocol=4))  # NumPy 1 can read this
        # The limit on threads is each system's to set.
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
        command = [python_for(entry), "-m", f"benchmarks.compare.on_{entry.library}", str(job)]
        # The current folder comes first on Python's path, so it decides which mylib runs.
        home = peers.unpack_release() if entry.is_release else ROOT
        subprocess.run(command, cwd=home, env=environment | {"PYTHONPATH": str(ROOT)}, check=True)
        return pickle.loads(job.with_suffix(".results").read_bytes())
