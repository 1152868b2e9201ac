"""PyTorch's "cuda" device, under `exec` and with `pytest --lanescope`."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

SUITE = Path(__file__).parent / "projects/suite.py"
# What the failure of each wrong test says.
FAILURES = {
    "test_wrong_side_stream_does_not_wait": "reads bytes that `torch.add` in the default stream writes, in no order",
    "test_record_stream[wrong]": "call the tensor's `record_stream`",
    "test_pinned_memory[wrong]": "the host uses bytes that `cudaMemcpyAsync`",
    "test_wrong_input_is_freed_under_a_graph": "`source (freed)`",
    "test_wrong_load_reaches_the_gaps_of_a_view": "`source` has the shape [4, 30] and the strides [40, 1]",
    "test_wrong_input_is_unwritten": "nothing has written source[0, 0]",
}


@pytest.mark.parametrize("flags", [[], ["-n", "2"]])
def test_a_finding_fails_the_test_that_launched_the_kernel(tmp_path, report, flags):
    words = [Path(sys.executable).with_name("pytest"), SUITE, f"--confcutdir={SUITE.parent}", "-p", "no:cacheprovider"]
    words += ["--lanescope", "--lanescope-flags=--json report.json", "--junitxml=results.xml", *flags]
    done = subprocess.run(words, cwd=tmp_path, text=True, capture_output=True, timeout=600)
    cases = list(ElementTree.parse(tmp_path / "results.xml").iter("testcase"))
    failures = {case.get("name"): case[0].text for case in cases if len(case)}
    assert done.returncode == 1 and len(cases) > 30 and failures.keys() == FAILURES.keys(), done.stdout + done.stderr
    assert all(FAILURES[name] in text for name, text in failures.items()), failures
    blamed = {finding["test"].split("::")[-1] for finding in report()["findings"] if finding["severity"] == "error"}
    assert blamed == FAILURES.keys()


def test_a_build_that_cannot_be_served_says_so(command, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("class cuda: pass")
    for version, words in [("'2.10.0'\ncuda = '13.0'", "Install a CPU build"), ("'2.4.1'", "older than 2.9")]:
        (tmp_path / "torch/version.py").write_text(f"__version__ = {version}")
        done = command("exec", sys.executable, "-c", "import torch; print('imported'); torch.cuda.is_available()")
        assert done.returncode == 2 and words in done.stdout, done.stdout


def test_ctrl_c_stops_a_long_launch(command, report, tmp_path):
    (tmp_path / "long.py").write_text("""
import os, signal, threading, torch, triton, triton.language as tl

@triton.jit(do_not_specialize=["steps"])
def spin(x, steps):
    for _ in range(steps):
        tl.atomic_add(x, 1)

x = torch.zeros(1, device="cuda")
spin[(1,)](x, 1)
threading.Timer(0.5, os.kill, [os.getppid(), signal.SIGINT]).start()
spin[(10**7,)](x, 1000)
""")
    done = command("exec", "--json", "report.json", sys.executable, "long.py")
    assert "KeyboardInterrupt" in done.stdout and "a launch of `spin` that was cut short" in done.stdout, done.stdout
    assert report()["kernels"][0]["launches"] == 1
