"""The GPU benchmark, as far as a CPU can show it. Nothing here is timed."""

import sys
from types import SimpleNamespace

import pytest
import torch

from benchmarks import gpu
from benchmarks.compare import method
from benchmarks.compare.method import Result, Traffic, measure
from benchmarks.compare.on_torch import Plain
from benchmarks.compare.workloads import make_case


@pytest.fixture
def page(monkeypatch, tmp_path):
    """A copy of the manual's page, for the command to write to."""
    copy = tmp_path / "speed.md"
    copy.write_text("<!-- gpu -->\n<!-- end -->\n", encoding="utf-8")
    monkeypatch.setattr(gpu, "SPEED", copy)
    monkeypatch.setattr(sys, "argv", ["gpu"])
    return copy


def pretend(monkeypatch, error):
    """A GPU that is four times as fast as the CPU, and has this error."""

    def run_system(entry, cases, runs, device, **threads):
        result = Result("", 0.5, error, Traffic()) if device == "cuda" else Result("", 2, 0.04, Traffic())
        return dict.fromkeys(cases, result)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Card")
    monkeypatch.setattr(gpu, "case_for", lambda name: name)
    monkeypatch.setattr(gpu, "run_system", run_system)


def test_without_a_gpu_it_says_what_it_needs(page, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="finds no GPU.*CUDA build of torch"):
        gpu.main()


def test_the_manual_gets_both_devices_and_the_gpus_error(page, monkeypatch):
    pretend(monkeypatch, error=0.002)
    gpu.main()
    text = page.read_text(encoding="utf-8")
    assert text.count("| CNN step, batch 640 | 2,000 | 500 | 4.0 | 2,000 | 500 | 4.0 |") == 2
    assert "one Card" in text and "on the GPU is 2.0e-3" in text


def test_a_wrong_result_never_reaches_the_manual(page, monkeypatch):
    pretend(monkeypatch, error=0.5)
    with pytest.raises(SystemExit, match="wrong at mul on cuda"):
        gpu.main()
    assert "Measured" not in page.read_text(encoding="utf-8")


def test_the_clock_is_read_only_when_the_device_is_idle(monkeypatch):
    events = []

    class Queueing(Plain):
        def prepare(self, case):
            work = super().prepare(case)
            events.append("share")
            return lambda: events.append("work") or work()

        def wait_for_device(self):
            events.append("wait")

    monkeypatch.setattr(method, "time", SimpleNamespace(perf_counter=lambda: events.append("clock")))
    measure(Queueing(), make_case("mul", 2), runs=1)
    assert events[-6:] == ["share", "wait", "clock", "work", "wait", "clock"]
