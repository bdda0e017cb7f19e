"""Starting the processes of `mylib.run`, and making sure that they end.

No process is a fork of the caller, whose memory holds every party's input. Each comes from a fresh interpreter. Since
importing torch takes seconds, on Linux one interpreter imports it and forks the rest, before it is told anything.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import IO, NamedTuple

FORK = sys.platform == "linux"  # elsewhere, forking is missing or unsafe


class Pipes(NamedTuple):
    to_child: IO[bytes]
    from_child: IO[bytes]


@contextlib.contextmanager
def children(count: int) -> Iterator[list[Pipes]]:
    """Processes that run `mylib.parties.child`. None outlives the block. The caller closes the pipes."""
    with contextlib.ExitStack() as cleanup:
        yield _forked(count, cleanup) if FORK else [_spawned(count, cleanup) for _ in range(count)]


def _spawned(count: int, cleanup: contextlib.ExitStack) -> Pipes:
    process = _interpreter(count, [], stdout=subprocess.PIPE)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    assert process.stdin is not None and process.stdout is not None
    return Pipes(process.stdin, process.stdout)


def _forked(count: int, cleanup: contextlib.ExitStack) -> list[Pipes]:
    pipes, far_ends = [], []
    for _ in range(count):
        (child_reads, we_write), (we_read, child_writes) = os.pipe(), os.pipe()
        pipes.append(Pipes(os.fdopen(we_write, "wb"), os.fdopen(we_read, "rb")))
        far_ends += [child_reads, child_writes]
    try:
        process = cleanup.enter_context(_interpreter(count, far_ends, stdout=None))
        cleanup.callback(process.wait)  # after Ctrl-C, leaving Popen's own block does not wait
        cleanup.callback(process.terminate)  # it kills its children, and waits for them
    finally:
        for end in far_ends:
            os.close(end)
    return pipes


def child_environment(count: int) -> dict[str, str]:
    """For one of `count` interpreters, which import what this one would, and share the machine's cores."""
    threads = max(1, (os.cpu_count() or 1) // count)
    search_path = os.pathsep.join(str(folder) or os.curdir for folder in sys.path)
    huge_pages = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # a pass over a large tensor then looks up fewer pages
    environment = {"OMP_NUM_THREADS": str(threads), **huge_pages, **os.environ, "PYTHONPATH": search_path}
    environment.pop("TORCHELASTIC_RUN_ID", None)  # these are not torchrun's processes, even if the caller is
    return environment


def _interpreter(count: int, pipe_ends: list[int], stdout: int | None) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "mylib.parties.child", *map(str, pipe_ends)],
        stdin=subprocess.PIPE,
        stdout=stdout,
        env=child_environment(count),
        pass_fds=pipe_ends,
        start_new_session=True,  # Ctrl-C reaches only the caller, which then ends them all
    )
