"""What `lanescope exec` finds between launches, and how it treats the program's processes."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

CASES = re.findall(r"// ([a-z-]+)\n  CASE\((\w+)\)", (Path(__file__).parent / "cuda/streams.cu").read_text())


@pytest.fixture(scope="module")
def streams(build):
    return build("streams.cu", "-arch=sm_80")


@pytest.fixture(scope="module")
def processes(build):
    return build("processes.cu", *(f"-gencode=arch=compute_{arch},code=compute_{arch}" for arch in [86, 90]))


@pytest.mark.parametrize(("kind", "case"), CASES)
def test_the_errors_are_those_of_the_comment(command, streams, tmp_path, kind, case):
    done = command("exec", "--json", "report.json", streams, case)
    report = json.loads((tmp_path / "report.json").read_text())
    errors = {finding["kind"] for finding in report["findings"] if finding["severity"] == "error"}
    assert (errors, report["status"], done.returncode) == ({kind} - {"none"}, 0, kind != "none"), done.stdout


def test_the_last_line_says_what_was_left_unchecked(command, streams):
    assert command("exec", streams, "event").stdout.endswith("2 launches of 2 kernels, all checked: no findings\n")
    assert command("exec", "--deny=unchecked", streams, "event").returncode == 0
    last = command("exec", streams, "host_waits").stdout.splitlines()[-1]
    assert "partly checked" in last and "before a kernel's flag says so" in last
    assert command("exec", "--deny=unchecked", streams, "host_waits").returncode == 1


def test_a_race_between_streams_can_be_waived(command, streams):
    done = command("exec", "--allow=race@scale,deadlock", streams, "unordered")
    assert done.returncode == 0 and done.stdout.endswith("1 warning, 1 waived finding\n"), done.stdout
    assert "the waiver `deadlock` matches no finding" in done.stdout


def test_a_capture_has_the_variables_and_all_that_it_reaches(command, streams):
    assert command("exec", "--capture", "all", streams, "table").stdout.startswith("42\n")
    again = command("run", "all/0001-follow/launch.toml")
    assert again.returncode == 0 and again.stdout.startswith("42\n"), again.stdout
    command("exec", "--capture", "fresh", streams, "never_zeroed")
    assert "error[uninitialized-read]" in command("run", "fresh/0001-count/launch.toml").stdout


def test_json_has_standard_output_to_itself(streams):
    done = subprocess.run(
        [sys.executable, "-m", "lanescope", "exec", "--json=-", streams, "table"], capture_output=True
    )
    assert json.loads(done.stdout)["status"] == 0 and done.stderr.startswith(b"42\n")


def test_the_ptx_is_the_one_that_the_card_would_pick(command, processes):
    for arch, want in [("sm_90", "cudaSuccess: sm_90 runs the code for 90"), ("sm_89", "sm_89 runs the code for 86")]:
        assert want in command("exec", "--arch", arch, processes, "plain").stdout
    done = command("exec", "--arch", "sm_80", processes, "plain")
    assert done.returncode == 1 and "cudaErrorNoKernelImageForDevice" in done.stdout


def test_a_child_that_outlives_the_program_counts(command, processes):
    done = command("exec", processes, "fork")
    assert done.returncode == 1 and "error[race]" in done.stdout


def test_a_fault_of_the_programs_own_still_ends_it(command, processes):
    done = command("exec", processes, "crash")
    assert done.returncode == 1 and "SIGSEGV" in done.stdout and "1 launch of 1 kernel" in done.stdout


def test_a_signal_reaches_the_program(processes):
    words = [sys.executable, "-m", "lanescope", "exec", processes, "signal"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as running:
        assert running.stdout.readline() == "ready\n"
        running.send_signal(signal.SIGTERM)
        assert running.stdout.readline() == "signalled\n" and "no findings" in running.stdout.read()
    assert running.returncode == 0
