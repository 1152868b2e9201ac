"""What `lanescope exec` finds between launches, and how it treats the program's processes."""

import functools
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# The programs with cases, and the flags that they need.
PROGRAMS = {
    "streams": ["-arch=sm_80"],
    "graphs": ["-arch=sm_90", "-w"],
    "blas": ["-arch=sm_90", "-l:libcublas.so.13", "-l:libcublasLt.so.13"],
    "driver": ["-arch=sm_90", "-l:libnvrtc.so.13", "-lcuda"],
}
CASES = [
    (name, *case)
    for name in PROGRAMS
    for case in re.findall(r"// ([a-z-]+)\n  CASE\((\w+)\)", (Path(__file__).parent / f"cuda/{name}.cu").read_text())
]


@pytest.fixture(scope="module")
def program(build):
    return functools.cache(lambda name: build(f"{name}.cu", *PROGRAMS[name], under_exec=name == "driver"))


@pytest.fixture(scope="module")
def streams(program):
    return program("streams")


@pytest.fixture(scope="module")
def processes(build):
    return build("processes.cu", *(f"-gencode=arch=compute_{arch},code=compute_{arch}" for arch in [86, 90]))


@pytest.mark.parametrize(("name", "kind", "case"), CASES)
def test_the_errors_are_those_of_the_comment(command, report, program, toolkit, name, kind, case):
    done = command("exec", "--json", "report.json", program(name), case)
    errors = {finding["kind"] for finding in report()["findings"] if finding["severity"] == "error"}
    assert (errors, report()["status"], done.returncode) == ({kind} - {"none"}, 0, kind != "none"), done.stdout


@pytest.mark.parametrize(
    ("name", "case", "words"),
    [
        ("graphs", "edge_missing", "make the later node depend on the earlier"),
        ("graphs", "read_before_the_wait", "`link` reads bytes before it waits for `link`, which writes them"),
        ("graphs", "freed_and_reused", "`fill` in graph 1 writes `alloc1`, which is not allocated at that time"),
        ("blas", "single", "`cublasSgemm` (1 call) were computed on the host, and are not the card's bits"),
        ("driver", "too_many_threads", "scale.cu:3"),
    ],
)
def test_the_report_says_what_happened(command, program, toolkit, name, case, words):
    assert words in command("exec", program(name), case).stdout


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


def test_a_signal_that_ends_the_program_leaves_the_report(processes, report, tmp_path):
    script = f"{processes} plain; kill -HUP $PPID; exec sleep 60"
    words = [sys.executable, "-m", "lanescope", "exec", "--json", "report.json", "sh", "-c", script]
    assert subprocess.run(words, cwd=tmp_path, timeout=30).returncode == -signal.SIGHUP
    assert report()["status"] is None and report()["kernels"][0]["launches"] == 1


def test_a_signal_reaches_the_program(processes):
    words = [sys.executable, "-m", "lanescope", "exec", processes, "signal"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as running:
        assert running.stdout.readline() == "ready\n"
        running.send_signal(signal.SIGTERM)
        assert running.stdout.readline() == "signalled\n" and "no findings" in running.stdout.read()
    assert running.returncode == 0
