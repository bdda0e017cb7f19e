"""Runs the workloads on every system. With no option, it writes the tables and the plot of docs/speed.md."""

import argparse
import subprocess
import sys
from collections import defaultdict

from benchmarks.compare import report
from benchmarks.compare.method import PEER_RUNS, RUNS, TURNS, Result
from benchmarks.compare.peers import PACKAGES
from benchmarks.compare.systems import SYSTEMS, TAKE_TURNS, python_for, run_system
from benchmarks.compare.workloads import WORKLOADS, make_case
from benchmarks.manual import SPEED, positive


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, metavar="NAME", help=", ".join(SYSTEMS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    parser.add_argument("--runs", type=positive, help=f"timed runs after the warm-up (default: {RUNS}, or {PEER_RUNS})")
    parser.add_argument("--threads", type=positive, help="of an in-process session (default: one for each party)")
    return parser.parse_args()


def in_a_line(result: Result) -> str:
    rounds, sent, dealt = (count or 0 for count in result.traffic)
    traffic = f"{rounds or '-':>5} rounds{sent / 1e6:8.2f} MB{dealt / 1e6:8.2f} MB dealt"
    error = f"error {result.error:.1e}{' WRONG' * result.is_wrong}"
    return f"{result.size:>19}{1000 * result.seconds:10.1f} ms{traffic}   {error}"


def main() -> int:
    arguments = parse()
    systems = {name: SYSTEMS[name] for name in arguments.systems or SYSTEMS}
    for entry in systems.values():
        python_for(entry)  # install first, so that a failure comes early
    workloads = {name: WORKLOADS[name] for name in arguments.workloads or WORKLOADS}
    results: report.Results = {}
    failed = False
    turns: dict[tuple[str, str], list[Result]] = defaultdict(list)
    in_turns = [name for name in TAKE_TURNS if name in systems]
    for name in in_turns * TURNS + [name for name in systems if name not in in_turns]:
        entry = systems[name]
        is_small = entry.options.get("protocol") == "privc"
        cases = [make_case(key, *(row.privc_size if is_small else row.size)) for key, row in workloads.items()]
        options = {"threads": arguments.threads} if entry.library == "mylib" else {}
        print(name, flush=True)
        try:
            measured = run_system(
                entry, cases, arguments.runs or (PEER_RUNS if entry.library in PACKAGES else RUNS), **options
            )
        except subprocess.CalledProcessError:
            print(f"{name} failed, for the reason above.", file=sys.stderr)
            failed = True
            continue
        for workload, result in measured.items():
            print(f"  {workload:14}{in_a_line(result)}", flush=True)
            so_far = turns[name, workload] = sorted([*turns[name, workload], result], key=lambda each: each.seconds)
            results.setdefault(name, {})[workload] = so_far[len(so_far) // 2]
    print(f"\n{report.speed_ups(results)}", end="")
    if failed:
        return 1
    if not any(vars(arguments).values()):
        report.write(results)
        print(f"Wrote {SPEED}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
