"""The verdict on idioms of CUDA and Triton, right and wrong."""

import re
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import lanescope

SOURCES = Path(__file__).parent / "cuda"
KINDS = {"none": set(), "race": {"race"}, "oob": {"out-of-bounds"}, "uninit": {"uninitialized-read"}}


@pytest.fixture(scope="module")
def idioms(build):
    return build("idioms.cu", "-arch=sm_80", "-std=c++17")


@pytest.mark.parametrize("name", re.findall(r"^KERNEL\((\w+)", (SOURCES / "idioms.cu").read_text(), re.MULTILINE))
def test_cuda(command, report, idioms, name):
    done = command("exec", "--json", "report.json", idioms, name)
    errors = {finding["kind"] for finding in report()["findings"] if finding["severity"] == "error"}
    assert errors == KINDS[name.partition("_")[0]], done.stdout
    assert report()["kernels"][0]["launches"] == 1 and (errors or not report()["unchecked"])


def test_an_instruction_within_cute_is_named_by_the_call_that_led_to_it(command, report, build, cutlass_source):
    program = build("copies.cu", "-arch=sm_80", "-std=c++17", "--expt-relaxed-constexpr", f"-I{cutlass_source}/include")
    assert command("exec", "--json", "report.json", program).returncode == 0
    rows = report()["kernels"][0]["report"]["shared_lines"]
    lines = (SOURCES / "copies.cu").read_text().splitlines()
    marked = {(number, line.rpartition("// ")[2]) for number, line in enumerate(lines, 1) if ";  // " in line}
    assert {(row["locations"][-1]["line"], row["op"]) for row in rows} == marked


@triton.jit
def strided_copy(x, y, x_stride, y_stride, n):
    at = tl.arange(0, 32)
    tl.store(y + at * y_stride, tl.load(x + at * x_stride, at < n), at < n)


@triton.jit
def swap_halves(x):
    at = tl.arange(0, 8)
    low, high = tl.load(x + at), tl.load(x + 8 + at)
    tl.store(x + at, high)
    tl.store(x + 8 + at, low)


@triton.jit
def scatter(x, indices, y):
    at = tl.arange(0, 64)
    tl.store(y + tl.load(indices + at), tl.load(x + at))


@triton.jit
def increment(count):
    tl.store(count, tl.load(count) + 1)


@triton.jit
def last_program_sums(x, parts, count, y, ORDER: tl.constexpr):
    tl.store(parts + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * 128 + tl.arange(0, 128))))
    tl.debug_barrier()
    if tl.atomic_add(count, 1, sem=ORDER) == 7:
        tl.store(y, tl.sum(tl.load(parts + tl.arange(0, 8))))


def floats(count):
    return torch.zeros(count)


def integers(count):
    return torch.zeros(count, dtype=torch.int32)


LAUNCHES = {
    "none_interleaved": lambda: strided_copy[(1,)]((x := floats(64))[::2], x[1::2], 2, 2, 32),
    "oob_other_views_elements": lambda: strided_copy[(1,)]((x := floats(64))[::2], x[1::2], 1, 2, 32),
    "oob_next_view": lambda: strided_copy[(1,)]((x := floats(64))[:16], x[16:], 1, 1, 17),
    "race_expanded_output": lambda: strided_copy[(1,)](floats(32), floats(1).expand(32), 1, 0, 32),
    "none_redundant_copies_in_place": lambda: swap_halves[(1,)](torch.randn(16)),
    "race_zeros_to_one_index": lambda: scatter[(1,)](floats(64), integers(64), floats(64)),
    "none_one_program": lambda: increment[(1,)](integers(1)),
    "race_four_programs": lambda: increment[(4,)](integers(1)),
    "none_ordered_counter": lambda: last_program_sums[(8,)](floats(1024), floats(8), integers(1), floats(1), "acq_rel"),
    "race_relaxed_counter": lambda: last_program_sums[(8,)](floats(1024), floats(8), integers(1), floats(1), "relaxed"),
}


@pytest.mark.parametrize("name", LAUNCHES)
def test_triton(name):
    with lanescope.triton.simulate() as runs:
        LAUNCHES[name]()
    [report] = runs
    assert {finding.kind for finding in report.errors} == KINDS[name.partition("_")[0]], report
    assert report.errors or not report.unchecked


@triton.jit
def widen(y, pair, pair_0, half: tl.float16, brain: tl.bfloat16, single):
    tl.store(y + tl.arange(0, 2), tl.join(half.to(tl.float32), brain.to(tl.float32)))
    tl.store(pair[0], single + tl.load(pair_0))


def test_arguments_are_passed_as_tritons_launcher_does(tmp_path):
    y, z = floats(2), floats(1)
    with lanescope.triton.simulate(), triton.knobs.cache.scope():
        widen.warmup(y, (z,), floats(1), 0.1, 0.1, 1e300, grid=(1,))
        triton.knobs.cache.dir = str(tmp_path)
        widen[(1,)](y, (z,), floats(1), 0.1, 0.1, 1e300)
    assert y.tolist() == [0.0999755859375, 0.099609375] and z.isinf()
