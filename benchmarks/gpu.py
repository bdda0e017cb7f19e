"""The nine workloads and the CNN step at batch 640, on a GPU and on the same machine's CPU.

python -m benchmarks.gpu

With no option, it writes its tables into docs/speed.md. It needs an NVIDIA GPU and a CUDA build of torch.
"""

import argparse
import os
import subprocess
import sys

import torch

from benchmarks.compare.method import Case, Result
from benchmarks.compare.report import error_cell, time_cell
from benchmarks.compare.systems import SYSTEMS, run_system
from benchmarks.compare.workloads import WORKLOADS, make_case
from benchmarks.manual import SPEED, fill, machine, positive, table

Results = dict[str, dict[str, dict[str, Result]]]  # by system, by device, and then by workload

NAMES = ("additive-in-process", "aby3-in-process", "additive", "aby3")
DEVICES = {"cpu": "CPU", "cuda": "GPU"}
RUNS, LARGE_BATCH = 3, 640
LARGE = f"cnn-{LARGE_BATCH}"
TITLES = {name: row.title for name, row in WORKLOADS.items()} | {LARGE: f"CNN step, batch {LARGE_BATCH}"}


def case_for(name: str) -> Case:
    if name == LARGE:
        return make_case("cnn", LARGE_BATCH)._replace(name=name)
    return make_case(name, *WORKLOADS[name].size)


def measure_on(device: str, system: str, cases: list[Case], runs: int) -> dict[str, Result]:
    """The CPU may use all its cores, or the GPU would be compared with a fraction of the machine."""
    print(f"{system} on {device}", file=sys.stderr, flush=True)
    cores = os.cpu_count() or 1
    try:
        results = run_system(SYSTEMS[system], cases, runs, device=device, threads=cores, party_threads=cores // 3 or 1)
    except subprocess.CalledProcessError:
        sys.exit(f"{system} failed on {device}, for the reason above.")
    for name, result in results.items():
        if result.is_wrong:
            sys.exit(f"{system} is wrong at {name} on {device}: its relative error is {result.error:.2g}.")
    return results


def page(results: Results, hardware: str) -> str:
    parts = [f"Measured on {hardware}.\n"]
    for title, in_process in [("in one process", True), ("as processes", False)]:
        if systems := [name for name in results if SYSTEMS[name].options["in_process"] == in_process]:
            parts += [f"### CPU and GPU milliseconds, {title}\n", _times({name: results[name] for name in systems})]
    on_gpu = [result for by_device in results.values() for result in by_device["cuda"].values()]
    worst = max(on_gpu, key=lambda result: result.error)
    return "\n".join([*parts, f"The largest relative error on the GPU is {error_cell(worst)}.\n"])


def _times(results: Results) -> str:
    header, rows = ["Workload"], dict[str, list[str]]()
    for system, by_device in results.items():
        header += [*(f"`{SYSTEMS[system].options['protocol']}`, {title}" for title in DEVICES.values()), "Gain"]
        for name, cpu in by_device["cpu"].items():
            gpu = by_device["cuda"][name]
            cells = [time_cell(cpu), time_cell(gpu), f"{cpu.seconds / gpu.seconds:.1f}"]
            rows.setdefault(name, [TITLES[name]]).extend(cells)
    return table(header, rows.values())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=NAMES, metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--workloads", nargs="+", choices=TITLES, metavar="NAME", help=", ".join(TITLES))
    parser.add_argument("--runs", type=positive, help=f"timed runs after the warm-up (default: {RUNS})")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(
            f"torch {torch.__version__} finds no GPU. This benchmark needs an NVIDIA GPU and a CUDA build of torch: "
            "see docs/install.md. For the CPU alone, run python -m benchmarks.compare."
        )
    cases = [case_for(name) for name in options.workloads or TITLES]
    results = {
        system: {device: measure_on(device, system, cases, options.runs or RUNS) for device in DEVICES}
        for system in options.systems or NAMES
    }
    text = page(results, f"one {torch.cuda.get_device_name()} with CUDA {torch.version.cuda}, and {machine()}")
    print(text)
    if not any(vars(options).values()):
        fill(SPEED, "gpu", text)


if __name__ == "__main__":
    main()
