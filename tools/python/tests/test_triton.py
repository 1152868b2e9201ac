"""Triton kernels, through `kernel[grid](...)`."""

import importlib.util
import os
import re
import threading
import tomllib
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from safetensors.torch import load_file
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

import lanescope

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "e4m3": torch.float8_e4m3fn}
CASES = "attention attention-causal layernorm matmul-bf16-ragged matmul-f16 matmul-fp8 matmul-i8 matmul-tf32 softmax"


@pytest.mark.parametrize("fmad", [False, True])
@pytest.mark.parametrize("name", CASES.split())
def test_reference_sources_give_the_recorded_bits(name, fmad):
    if "RECORDED_KERNELS" not in os.environ:
        pytest.skip("only CI has these recordings")
    case = Path(os.environ["RECORDED_KERNELS"], f"triton-{name}")
    launch = tomllib.loads((case / "launch.toml").read_text())
    text = (case / "kernel.py").read_text()
    spec = importlib.util.spec_from_file_location("kernel", case / "kernel.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    target, settings = re.search(r'GPUTarget\("cuda", (\d+), 32\), (dict\(.*?\))', text).groups()
    keywords = eval(settings) | eval(re.search(r"constants = (dict.*)", text)[1])
    buffers = {
        name: load_file(case / it["file"])[it.get("key", name)]
        if "file" in it
        else torch.zeros(it["shape"], dtype=TYPES[it["dtype"]])
        for name, it in launch["buffers"].items()
    }
    with lanescope.triton.simulate(int(target), arch="sm_90", fmad=fmad) as runs:
        getattr(module, launch["kernel"])[launch["grid"]](
            *(buffers.get(it, it) for it in launch["args"][:-2]), **keywords
        )

    recorded = load_file(case / "h100.safetensors")
    fused = case / "h100.fmad.safetensors"
    recorded |= load_file(fused) if fmad and fused.exists() else {}
    assert len(runs) == 1 and runs[0].ok and recorded
    for name, want in recorded.items():
        if triton.__version__.startswith("3.6."):
            assert torch.equal(buffers[name].view(torch.uint8), want.view(torch.uint8)), name
        else:
            # The recordings are of Triton 3.6's PTX. Other releases add in other orders, and may round the other way.
            step = max(torch.finfo(want.dtype).eps, 1e-6)
            want = want.double()
            torch.testing.assert_close(buffers[name].double(), want, rtol=step, atol=step * float(want.abs().mean()))


@triton.autotune([triton.Config({"BK": size}, num_stages=2) for size in [16, 64]], key=["K"])
@triton.heuristics({"EVEN": lambda args: args["K"] % args["BK"] == 0})
@triton.jit
def accumulate(a, b, c, K, a_strides, b_strides, c_pitch, bias, BK: tl.constexpr, EVEN: tl.constexpr):
    rows, sums = tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + rows[:, None] * a_strides[0] + k[None, :] * a_strides[1], EVEN | (k[None, :] < K), 0.0)
        y = tl.load(b + k[:, None] * b_strides[0] + rows[None, :] * b_strides[1], EVEN | (k[:, None] < K), 0.0)
        sums = tl.dot(x, y, sums)
    if bias is not None:
        sums += bias
    tl.atomic_add(c + rows[:, None] * c_pitch + rows[None, :], sums)


def test_views_heuristics_and_autotuning():
    torch.manual_seed(0)
    wide, b, c = torch.randn(32, 512).half(), torch.randn(32, 496).half().T, torch.zeros(32, 48)
    a = wide[:, 16:]
    with lanescope.triton.simulate() as runs:
        accumulate[(1,)](a, b, c[:, 8:40], 496, a.stride(), b.stride(), 48, None)
    torch.testing.assert_close(c[:, 8:40], a.float() @ b.float(), atol=1e-3, rtol=1e-3)
    assert not c[:, :8].any() and not c[:, 40:].any()
    assert accumulate.best_config.kwargs == {"BK": 64} and len(runs) == 1
    assert runs[0].ok and "a[m, k] · b.T[n, k]" in str(runs[0]), runs[0]


@triton.jit
def shift(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at + 1, at < n), at < n)


def test_a_finding_points_at_the_python_line():
    with lanescope.triton.simulate() as runs:
        shift[(0,)](torch.ones(1), torch.ones(1), 1, BLOCK=32)
        shift[(1,)](torch.ones(4, 5), torch.ones(20), 20, BLOCK=32)
    [report] = runs
    assert (report.errors[0].location.file, report.errors[0].kind) == (__file__, "out-of-bounds")
    assert "tl.load(x + at + 1" in str(report) and "x[4, 0]" in str(report)


@triton.jit
def double_tile(source, target):
    target.store([0, 0], 2 * source.load([8, 0]))


def test_tensor_descriptors():
    x, y = torch.arange(16 * 32.0).reshape(16, 32), torch.ones(16, 32)
    with lanescope.triton.simulate():
        double_tile[(1,)](*(TensorDescriptor.from_tensor(tensor, [16, 32]) for tensor in [x, y]))
    assert torch.equal(y[:8], 2 * x[8:]) and not y[8:].any()


@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at))


def test_each_configuration_is_checked_and_no_time_reaches_the_disk():
    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in [128, 64]], ["n"], cache_results=True)(copy)
    x, y = torch.randn(192), torch.zeros(192)
    with lanescope.triton.simulate() as runs:
        tuned[lambda meta: (triton.cdiv(192, meta["BLOCK"]),)](x, y, 192)
    tried, chosen = runs
    assert tried.errors[0].kind == "out-of-bounds" and "tries BLOCK=128" in tried.errors[0].notes[-1]
    assert chosen.ok and chosen.configuration.startswith("BLOCK=64") and torch.equal(x, y)
    assert not list(Path(os.environ["TRITON_CACHE_DIR"]).rglob("*.autotune.json"))


def test_one_threads_trials_do_not_swallow_anothers_launches():
    x, y = torch.ones(32), torch.zeros(32)

    def launch_meanwhile(arguments):
        thread = threading.Thread(target=lambda: copy[(1,)](x, y, 32, BLOCK=32))
        thread.start()
        thread.join()

    configurations = [triton.Config({"BLOCK": 64}, pre_hook=launch_meanwhile), triton.Config({"BLOCK": 128})]
    with lanescope.triton.simulate() as runs:
        triton.autotune(configurations, [])(copy)[lambda meta: (1,)](torch.ones(128), torch.zeros(128), 128)
    assert y.all() and runs[0].configuration is None


def test_do_bench_gives_the_modelled_time():
    x = torch.zeros(64)
    with lanescope.triton.simulate() as runs:
        milliseconds = triton.testing.do_bench(lambda: copy[(1,)](x, x.clone(), 64, BLOCK=64))
    assert milliseconds == pytest.approx(runs[-1].data["timing"]["microseconds"] / 1e3) and len(runs) < 10


@triton.jit
def gather(table, y, count, n):
    x, at = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)), tl.arange(0, 32)
    tl.atomic_add(count, 1)
    tl.atomic_add(y + at, tl.load(x + at, at < n, 0.0))


def test_pointers_from_a_table_have_the_bounds_of_their_tensors():
    parts = [torch.ones(20), torch.full([20], 2.0)]
    y = torch.zeros(32)
    count = torch.zeros(1, dtype=torch.int32)
    table = torch.tensor([part.data_ptr() for part in parts])
    with lanescope.triton.simulate() as runs:
        gather[(2,)](table, y, count, 20)
        assert runs[0].ok and y.sum() == 60 and count == 2
        gather[(1,)](table, y, count, 21)
    assert "past the end of `parts[0]`" in runs[1].errors[0].message


@triton.jit
def squash(x, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    tl.store(x + at, libdevice.tanh(tl.load(x + at)) + libdevice.sin(tl.load(x + at)))


@triton.jit
def rotate(x, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    tl.store(x + at, tl.load(x + (at + 1) % WIDTH))  # lanescope: allow deadlock


@triton.jit
def dots(x, w, y):
    rows, columns = tl.arange(0, 8)[None, :], tl.arange(0, 64)[:, None]
    tl.store(y + tl.arange(0, 64), tl.sum(tl.load(x + rows * 64 + columns) * tl.load(w + rows), 1))


@triton.jit
def square_joined(x, y):
    halves = tl.load(x + 16 * tl.arange(0, 32)[:, None] + tl.arange(0, 16)[None, :])
    whole = tl.reshape(tl.join(halves, 2 * halves), (32, 32))
    tl.store(y + 32 * tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :], tl.dot(whole, whole))


def test_tritons_own_layouts_raise_no_alarm():
    with lanescope.triton.simulate() as runs:
        dots[(1,)](torch.randn(8, 64), torch.randn(8), torch.zeros(64), num_warps=1)
        square_joined[(1,)](torch.randn(32, 16), torch.zeros(32, 32))
    assert [run.errors for run in runs] == [[], []]
    assert runs[1].data["operands"]["checked"] == 64


@triton.jit
def add_half(x):
    tl.atomic_add(x + tl.arange(0, 4), 1.0, tl.arange(0, 4) < 3)


def test_what_the_compiler_does_is_no_error_and_what_the_author_does_is():
    odd = torch.zeros(3, dtype=torch.bfloat16)
    with pytest.warns(match="matches no finding"), lanescope.triton.simulate() as runs:
        squash[(1,)](torch.randn(8), WIDTH=8)
        add_half[(5,)](odd)
        rotate[(1,)](torch.randn(128), WIDTH=128)
    assert [[finding.kind for finding in run.errors] for run in runs] == [[], [], ["race"]]
    assert odd.tolist() == [5, 5, 5] and [run.unchecked for run in runs] == [[]] * 3


@triton.jit
def special(x, WIDTH: tl.constexpr, SHIFT: tl.constexpr):
    at = tl.arange(0, WIDTH)
    value = tl.load(x + (at + SHIFT) % WIDTH)
    tl.store(x + at, libdevice.cos(value) + libdevice.tan(value) + libdevice.lgamma(value))


@pytest.mark.parametrize("scale", [3, 1e12])
def test_calls_and_tables_of_the_math_library_neither_raise_nor_hide_a_race(scale):
    with lanescope.triton.simulate() as runs:
        special[(1,)](torch.linspace(-1, 2, 16).double() * scale, WIDTH=16, SHIFT=0)
        special[(1,)](torch.linspace(-1, 2, 128).double() * scale, WIDTH=128, SHIFT=1)
    assert [[finding.kind for finding in run.errors] for run in runs] == [[], ["race"]]
    assert runs[0].unchecked == []


@triton.jit
def total(x, y):
    tl.store(y, tl.sum(tl.load(x + tl.arange(0, 1024))))  # the sum


def test_a_line_of_tritons_library_is_named_by_its_caller():
    with lanescope.triton.simulate() as runs:
        total[(1,)](torch.ones(1024), torch.zeros(1))
    line = next(
        number for number, text in enumerate(Path(__file__).read_text().splitlines(), 1) if text.endswith("# the sum")
    )
    assert {(row["locations"][-1]["file"], row["locations"][-1]["line"]) for row in runs[0].data["shared_lines"]} == {
        (__file__, line)
    }


def test_a_cooperative_grid_has_to_fit():
    x = torch.zeros(1 << 20)
    with lanescope.triton.simulate() as runs:
        copy[(1 << 15,)](x, x.clone(), 0, BLOCK=32, launch_cooperative_grid=True)
    assert [finding.kind for finding in runs[0].errors] == ["invalid-launch"]


def test_the_fixture_fails_a_test_on_an_error(pytester):
    pytester.makepyfile("""
        import pytest, torch, triton, triton.language as tl

        @triton.jit
        def fill(x):
            tl.store(x + tl.arange(0, 8), 1.0)

        def test_right(lanescope_runs):
            fill[(1,)](x := torch.zeros(8))
            assert x.sum() == 8 and len(lanescope_runs) == 1

        @pytest.mark.lanescope(target=80, checks="hazards")
        def test_wrong(lanescope_runs):
            fill[(1,)](torch.zeros(7))
    """)
    result = pytester.runpytest_inprocess("--strict-markers")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*out-of-bounds*past the end of `x`*"])
