"""How every system is checked and timed. It needs only NumPy, since it also runs in the peers' environments."""

import gc
import pickle
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

RUNS, PEER_RUNS = 5, 3  # a peer's run is long, and so varies less
TURNS = 3  # of the systems whose times lie close together. A shared machine's speed drifts from minute to minute.
LR = 0.1  # of the SGD steps
WRONG = 0.05  # a result with a larger relative error is marked

Arrays = dict[str, np.ndarray]
Work = Callable[[], dict[str, Any]]  # the timed part. It returns its results by name, still secret


class Case(NamedTuple):
    """One workload at one size, in terms that every system understands.

    The kinds "mul" and "matmul" join the inputs x and y. The others apply the layers to x: "forward" does no more,
    "both passes" goes back from the upstream gradient y, "loss" from the cross-entropy with the one-hot labels y, and
    "step" then updates the weights.
    """

    name: str
    size: str
    kind: str
    layers: list[tuple[str, tuple[int, ...], dict[str, Any]]]  # a class of torch.nn, and its arguments
    weights: Arrays  # by their names in an nn.Sequential of the layers
    inputs: Arrays
    expected: Arrays  # from torch, in float64


class Traffic(NamedTuple):
    """None stands for what a system does not count."""

    rounds: int | None = None
    bytes_sent: int | None = None
    dealer_bytes: int | None = None


class Account(NamedTuple):
    """What one process saw of one case."""

    error: float
    traffic: Traffic
    spans: list[tuple[float, float]]  # when each timed run began and ended, on a clock that all processes share


class Result(NamedTuple):
    size: str
    seconds: float
    error: float
    traffic: Traffic

    @property
    def is_wrong(self) -> bool:
        return not self.error <= WRONG


class System:
    """What a system must do to be measured. The defaults suit one that has a single process."""

    def prepare(self, case: Case) -> Work:
        """Shares the inputs and weights afresh, so that nothing opened in an earlier run can serve again."""
        raise NotImplementedError

    def reveal(self, value: Any) -> np.ndarray:
        raise NotImplementedError

    def count(self, work: Work) -> tuple[dict[str, Any], Traffic]:
        """Does the work with the counters of rounds and bytes on."""
        return work(), Traffic()

    def wait_for_all(self) -> None:
        """Returns when every party has come this far."""

    def wait_for_device(self) -> None:
        """Returns when the work that this process has queued on a GPU is done."""


def measure(system: System, case: Case, runs: int) -> Account:
    """A warm-up, which is counted and checked, and then the timed runs."""
    results, traffic = system.count(system.prepare(case))
    error = relative_error(case, {name: system.reveal(results[name]) for name in case.expected})
    del results
    return Account(error, traffic, [_timed(system, system.prepare(case)) for _ in range(runs)])


def _timed(system: System, work: Work) -> tuple[float, float]:
    gc.collect()
    system.wait_for_device()
    system.wait_for_all()
    start = time.perf_counter()
    work()
    system.wait_for_device()
    end = time.perf_counter()
    system.wait_for_all()  # or the first to finish would take a core to prepare the next run
    return start, end


def relative_error(case: Case, results: Arrays) -> float:
    """The largest ‖ours − torch's‖ / ‖torch's‖ among the results.

    A step barely moves the weights, so it is judged by their change. That is one vector, because some parts of it,
    such as a bias before batch norm, are zero and have no relative error.
    """
    pairs = {name: (results[name].reshape(exact.shape).astype(float), exact) for name, exact in case.expected.items()}
    if case.kind == "step":
        changes = [[(new - old).ravel() for new in pairs.pop(name)] for name, old in case.weights.items()]
        pairs["change"] = tuple(np.concatenate(side) for side in zip(*changes, strict=True))
    return float(np.max([np.linalg.norm(ours - exact) / np.linalg.norm(exact) for ours, exact in pairs.values()]))


def combine(case: Case, accounts: list[Account]) -> Result:
    """A run lasts from the first party's start to the last party's end. Bytes are the busiest party's."""
    runs = list(zip(*(account.spans for account in accounts), strict=True))
    seconds = statistics.median(max(end for _, end in run) - min(start for start, _ in run) for run in runs)
    columns = zip(*(account.traffic for account in accounts), strict=True)
    traffic = (None if None in column else join(column) for join, column in zip((max, max, sum), columns, strict=True))
    return Result(case.size, seconds, max(account.error for account in accounts), Traffic(*traffic))


def serve(measure_all: Callable[..., list[list[Account]]]) -> None:
    """The main function of a system's own process. `measure_all` gives, for each party, its account of each case."""
    job = Path(sys.argv[1])
    cases, runs, options = pickle.loads(job.read_bytes())
    by_case = zip(*measure_all(cases, runs, **options), strict=True)
    results = {case.name: combine(case, list(accounts)) for case, accounts in zip(cases, by_case, strict=True)}
    job.with_suffix(".results").write_bytes(pickle.dumps(results))
