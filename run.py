"""Set up Autograd on Secret Shares in .venv, and start it.

python run.py [OPTIONS]       open the course in JupyterLab (options such as --no-browser go to JupyterLab)
python run.py grade           show your points; train, update and the other commands also go to `mylib`
python run.py test [ARGS]     run every check, test and notebook (arguments such as --full go to pytest)
python run.py test --torch V  run the tests and notebooks on another torch, such as 2.10, 2.14.1 or newest
python run.py site [DIR]      build the course's website, by default in site/
python run.py slides NN       make lecture NN into a deck of slides, in slides/
python run.py setup           only install
python run.py --no-venv ...   any of these with the Python that runs this file, as it is (conda, for example)
"""

# This file must start on an old Python, to say that it is too old: standard library only, and the syntax of 3.7.
from __future__ import annotations

import argparse
import contextlib
import hashlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
OTHER_VENVS = ROOT / ".venvs"  # one for each version given to `test --torch`
PINS = ROOT / "pins.txt"
WORKSPACE = ROOT / "workspace"

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
INDEX_PATIENCE = 3.0  # seconds
# Windows allows a path 259 characters. torch's deepest file takes the rest, below an environment's folder.
LONGEST_VENV_ON_WINDOWS = 72
VISUAL_CPP = "https://aka.ms/vs/17/release/vc_redist.x64.exe"

# A little of each kind of work on shares. Its loops are compiled now, so that no notebook has to wait for them.
COMPILE_KERNELS = """
import torch, mylib, mylib.compiled
x = mylib.Session().share(torch.ones(2**12, 4))
((x / 2 + x * 0.1) @ x[:4]).relu()[0] / 2
(x * x / 2**20), x[:, None] @ x[..., None], x[0].exp()
"""


class SetUpError(Exception):
    """What went wrong, and what to do about it."""


def main(arguments: list[str]) -> int:
    use_venv = arguments[:1] != ["--no-venv"]
    arguments = arguments if use_venv else arguments[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    command, *rest = arguments if arguments and not arguments[0].startswith("-") else ["lab", *arguments]
    extras = {"test": {"dev"}, "site": {"site"}, "slides": {"slides"}}.get(command, set())
    try:
        torch, rest = chosen_torch(rest, use_venv) if command == "test" else (None, rest)
        if not use_venv:  # A run.py in JupyterLab's terminal inherits this choice, and so installs nothing either.
            os.environ["MYLIB_PYTHON"] = sys.executable
        as_it_is = None if torch else os.environ.get("MYLIB_PYTHON")
        if as_it_is and not Path(as_it_is).is_file():
            raise SetUpError(
                f"MYLIB_PYTHON names {as_it_is}, which is no file. Unset it, or give a Python's full path."
            )
        python = as_it_is or set_up({"notebooks"} | extras, torch)
    except (SetUpError, OSError) as error:
        print(f"run.py: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nrun.py: interrupted. Run it again to carry on.", file=sys.stderr)
        return 130
    if command == "setup":
        return 0
    if command == "lab":
        return call(python, "-m", "mylib", "lab", str(WORKSPACE), *rest)
    if command == "test":
        return run_tests(python, rest, with_linters=torch is None)
    if command == "site":
        return call(python, str(ROOT / "docs" / "website" / "build.py"), *rest)
    return call(python, "-m", "mylib", command, *rest)


def chosen_torch(arguments: list[str], use_venv: bool) -> tuple[str | None, list[str]]:
    """The value of --torch, if any, and the other arguments."""
    parser = argparse.ArgumentParser(prog="run.py test", add_help=False, allow_abbrev=False)
    parser.add_argument("--torch")
    options, others = parser.parse_known_args(arguments)
    if options.torch is not None and not re.fullmatch(r"newest|\d+\.\d+(\.\d+)?", options.torch):
        raise SetUpError(f"--torch takes a version, such as 2.10 or 2.14.1, or the word newest; got {options.torch!r}.")
    if options.torch and not use_venv:
        raise SetUpError("--no-venv uses the torch that this Python has. Leave out either it or --torch.")
    return options.torch, others


def run_tests(python: str, options: list[str], with_linters: bool) -> int:
    """Run every step even if one fails, so that one run shows all that is wrong."""
    # A notebook's cells must stay in one process, and so must the tests that share a launch of real parties.
    parallel = ["--numprocesses=logical", "--maxprocesses=8", "--dist=loadfile"]
    notebooks = ["--nbval", "--nbval-current-env", "--nbval-cell-timeout=300"]
    steps = {
        "ruff check": ["-m", "ruff", "check"],
        "ruff format": ["-m", "ruff", "format", "--check"],
        "mypy": ["-m", "mypy"],
        "import order": ["-c", "from importlinter.cli import lint_imports_command; lint_imports_command()"],
        "notebook build": ["-m", "mylib", "build", "--check"],
        "pytest": ["-m", "pytest", "-q", *parallel, *notebooks, "-o", "testpaths=tests lectures solutions", *options],
    }
    if not with_linters:  # their verdicts are for the pinned packages
        steps = {"torch": ["-c", "import torch; print(torch.__version__)"], "pytest": steps["pytest"]}
    failed = []
    for name, step in steps.items():
        print(f"== {name}", flush=True)
        status = call(python, *step, cwd=ROOT)
        if status in (-signal.SIGINT, 130):
            return 130
        if status:
            failed.append(name)
    if set(failed) - {"pytest"}:  # pytest's own last line speaks for it
        print(f"Failed: {', '.join(failed)}.")
    return 1 if failed else 0


def call(python: str, *arguments: str, cwd: Path | None = None) -> int:
    """Run Python as if its environment were activated. Ctrl-C and a request to end are the child's to answer."""
    environment = {"MYLIB_WORKSPACE": str(WORKSPACE), "JUPYTER_PREFER_ENV_PATH": "1", **os.environ}
    environment["PATH"] = os.pathsep.join([str(Path(python).parent), *os.get_exec_path()])
    with subprocess.Popen([python, *arguments], cwd=cwd, env=environment) as child:
        previous = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        interrupted = False
        while child.returncode is None:
            try:
                child.wait()
            except KeyboardInterrupt:
                interrupted = True
        signal.signal(signal.SIGTERM, previous)
    return 130 if interrupted and child.returncode else child.returncode


def set_up(extras: set[str], torch: str | None = None) -> str:
    """Bring .venv up to date and return its Python. The stamp is written last, so an interrupted run is redone.

    With another `torch` than the pinned one, the environment is one of its own.
    """
    venv = short_enough(OTHER_VENVS / f"torch-{torch}" if torch else VENV)
    python = str(venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    stamp_file = venv / "set-up.json"
    recipe = hashlib.sha256(PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if torch == "newest":
        recipe += time.strftime(" on %Y-%m-%d")  # tomorrow there may be a newer one
    with one_at_a_time():
        try:
            stamp = json.loads(stamp_file.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            stamp = {}
        extras = extras | set(stamp.get("extras", []))
        wanted = {"root": str(ROOT), "recipe": recipe, "extras": sorted(extras)}
        if stamp == wanted and succeeds(python, "-c", ""):
            return python

        forget_half_installed_packages(venv)
        moved = stamp.get("root", str(ROOT)) != str(ROOT)  # a venv's scripts hold its path
        if moved or not succeeds(python, "-c", "import importlib.metadata as m; m.version('pip')"):
            create_venv(venv)
        install(python, extras, *(another_torch(torch) if torch else (torch_pin(), PINS)))
        spell_path_in_ascii(venv)
        warm_up(python)
        stamp_file.write_text(json.dumps(wanted), encoding="utf-8")
    return python


def short_enough(venv: Path) -> Path:
    """This folder or, if torch would not fit below it, one that stands for it in the user's home."""
    if platform.system() != "Windows" or len(str(venv)) <= LONGEST_VENV_ON_WINDOWS:
        return venv
    at_home = Path.home() / ".venvs" / f"shares-{hashlib.sha256(os.fsencode(venv)).hexdigest()[:8]}"
    if len(str(at_home)) > LONGEST_VENV_ON_WINDOWS:
        raise SetUpError(
            f"Windows limits the length of a path, and torch's files would pass the limit in {venv}. "
            "Move the course to a folder with a short path, such as C:\\course, and run this again."
        )
    return at_home


@contextlib.contextmanager
def one_at_a_time() -> Iterator[None]:
    """A second run.py waits for the first one's set-up. The system drops the lock when its holder dies."""
    with PINS.open("rb") as file:
        if not try_to_lock(file.fileno()):
            say("Waiting for another run.py to finish the set-up")
            while not try_to_lock(file.fileno()):
                time.sleep(0.5)
        yield


def try_to_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 2**30, os.SEEK_SET)  # Nobody else could read a locked byte, so take one past the end.
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass  # some network drives have no locks
    return True


def site_packages(venv: Path) -> list[Path]:
    return [*venv.glob("lib/python*/site-packages"), *venv.glob("Lib/site-packages")]


def forget_half_installed_packages(venv: Path) -> None:
    """pip believes any dist-info folder, though it adds INSTALLER only once all of the package's files are there."""
    for packages in site_packages(venv):
        unfinished = [path for path in packages.glob("*.dist-info") if not (path / "INSTALLER").exists()]
        for path in [*unfinished, *packages.glob("~*")]:  # with a tilde, pip sets aside what it is replacing
            shutil.rmtree(path, ignore_errors=True)


def create_venv(venv: Path) -> None:
    problem = unsupported_python() or unsupported_platform()
    if problem:
        raise SetUpError(f"{problem} Nothing was downloaded. docs/install.md lists the other ways to install.")
    say(f"Creating {venv}")
    if subprocess.call([sys.executable, "-m", "venv", "--clear", str(venv)]):
        advice = " On Debian and Ubuntu: sudo apt install python3-venv" if platform.system() == "Linux" else ""
        raise SetUpError(f"Python could not create {venv}, for the reason above.{advice}")


def unsupported_python() -> str | None:
    if platform.python_implementation() != "CPython":
        name = platform.python_implementation()
    elif sysconfig.get_config_var("Py_GIL_DISABLED"):
        name = "a free-threaded Python"
    elif not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        name = "Python {}.{}".format(*sys.version_info[:2])
    else:
        return None
    versions = "{}.{} to {}.{}".format(*OLDEST_PYTHON, *NEWEST_PYTHON)
    return (
        f"This is {name}, and the course's packages are built for the standard Python {versions}. "
        "Install one from python.org and run this file with it, or use conda with environment.yml."
    )


def unsupported_platform() -> str | None:
    """The systems for which the pinned torch has a wheel."""
    system, machine, use_linux = platform.system(), platform.machine().lower(), "Use Linux in a virtual machine"
    if sys.maxsize < 2**32:
        name, way_out = "a 32-bit Python", "Install a 64-bit one"
    elif system == "Linux" and machine in ("x86_64", "aarch64"):
        library, version = platform.libc_ver()
        if library == "glibc" and numbers(version) >= (2, 28):
            return None
        name, way_out = "Linux without glibc 2.28 or later", "Use a Debian or Ubuntu container"
    elif system == "Darwin" and machine == "arm64":
        if numbers(platform.mac_ver()[0]) >= (14,):
            return None
        name, way_out = f"macOS {platform.mac_ver()[0]}", "Update to macOS 14, or use conda with environment.yml"
    elif system == "Darwin":
        name, way_out = "an Intel Python on macOS", f"{use_linux} or, on Apple silicon, an arm64 Python"
    elif system == "Windows":
        if sysconfig.get_platform() == "win-amd64":
            return None
        name, way_out = "an Arm Python on Windows", "Use Ubuntu under WSL"
    else:
        name, way_out = f"{system} on {machine}", "Use Linux on x86-64 or Arm, on another computer if need be"
    return f"{torch_pin()} has no build for {name}. {way_out}."


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdigit())


def torch_pin() -> str:
    return next(line for line in PINS.read_text(encoding="utf-8").splitlines() if line.startswith("torch=="))


def another_torch(version: str) -> tuple[str, Path]:
    """What to ask pip for, and a file of the pins without those that torch chooses for itself."""
    chosen_by_torch = ("torch==", "triton==", "nvidia-", "cuda-", "setuptools==")
    pins = [line for line in PINS.read_text(encoding="utf-8").splitlines() if not line.startswith(chosen_by_torch)]
    OTHER_VENVS.mkdir(exist_ok=True)
    (OTHER_VENVS / PINS.name).write_text("\n".join(pins), encoding="utf-8")
    return "torch" if version == "newest" else f"torch=={version}.*", OTHER_VENVS / PINS.name


def install(python: str, extras: set[str], torch: str, pins: Path) -> None:
    # Paths are relative, since pip splits some of them at spaces and reads brackets as extras.
    def pip(*arguments: str) -> bool:
        command = [python, "-m", "pip", "install", "--disable-pip-version-check", *arguments]
        return subprocess.call(command, cwd=ROOT, stdout=sys.stderr) == 0

    # On Linux, PyPI's torch brings gigabytes of CUDA libraries. Elsewhere it is the CPU build already.
    index = os.environ.get("MYLIB_TORCH_INDEX", CPU_INDEX).rstrip("/")
    has_torch = (
        "import importlib.metadata as m, sys; sys.exit('torch==' + m.version('torch').split('+')[0] != sys.argv[1])"
    )
    if platform.system() == "Linux" and index and not succeeds(python, "-c", has_torch, torch):
        say(f"Looking for the CPU build of torch at {index}")
        from_index = ["--upgrade", "--no-deps", "--retries=1", "--timeout=20", f"--index-url={index}", torch]
        if not (answers(f"{index}/torch/") and pip(*from_index)):
            say("It is not to be had there, so torch comes from pip's usual index. PyPI's build is a 3 GB download")

    say("Installing the course's packages. The first time, this takes a few minutes")
    if not pip("--upgrade", f"--constraint={pins.relative_to(ROOT)}", torch, f"-e.[{','.join(sorted(extras))}]"):
        raise SetUpError(
            "pip failed, for the reason above. Check the network and the free disk space, and run this again."
        )


def spell_path_in_ascii(venv: Path) -> None:
    """pip leaves the course's path in a .pth file, in UTF-8. Python 3.11 on Windows misreads any accent there."""
    for packages in site_packages(venv):
        for file in packages.glob("*.pth"):
            if not str(ROOT).isascii() and file.read_bytes().strip() == os.fsencode(ROOT):
                file.write_text(f"import sys; sys.path.append({str(ROOT)!a})\n", encoding="ascii")


def warm_up(python: str) -> None:
    """Meet now what would otherwise come up in the middle of a notebook."""
    if subprocess.call([python, "-c", "import torch"], stdout=sys.stderr):
        advice = "Delete the environment's folder"
        if platform.system() == "Windows":
            advice = f"It needs a recent Microsoft Visual C++ Redistributable. Install that from {VISUAL_CPP}"
        raise SetUpError(f"torch is installed for {python}, but does not load. {advice}, and run this again.")
    succeeds(python, "-c", "import matplotlib.font_manager")  # it lists the fonts on first use, and says so
    succeeds(python, "-c", COMPILE_KERNELS)


def answers(url: str) -> bool:
    """Whether the page opens soon. A thread keeps the time, as a socket's timeout leaves out the name look-up."""
    opened = threading.Event()

    def ask() -> None:
        with contextlib.suppress(Exception), urllib.request.urlopen(url, timeout=INDEX_PATIENCE):
            opened.set()

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(INDEX_PATIENCE)
    return opened.is_set()


def succeeds(*command: str) -> bool:
    try:
        return subprocess.call(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) == 0
    except OSError:
        return False


def say(message: str) -> None:
    print(f"run.py: {message}.", file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
