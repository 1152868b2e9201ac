"""Triton kernels, through `kernel[grid](...)`."""

import importlib.util
import re
import tomllib

import pytest
import torch
import triton
import triton.language as tl
from safetensors.torch import load_file

import lanescope

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "e4m3": torch.float8_e4m3fn}
CASES = "attention attention-causal layernorm matmul-bf16-ragged matmul-f16 matmul-fp8 matmul-i8 matmul-tf32 softmax"


@pytest.mark.parametrize("fmad", [False, True])
@pytest.mark.parametrize("name", CASES.split())
def test_reference_sources_give_the_recorded_bits(root, name, fmad):
    case = root.parent / "shared/cases/kernels" / f"triton-{name}"
    if not case.exists():
        pytest.skip("the reference cases are not beside the repository")
    launch, text = tomllib.loads((case / "launch.toml").read_text()), (case / "kernel.py").read_text()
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
    with lanescope.triton.simulate(int(target), fmad=fmad) as runs:
        getattr(module, launch["kernel"])[launch["grid"]](
            *(buffers.get(it, it) for it in launch["args"][:-2]), **keywords
        )

    recorded, fused = load_file(case / "h100.safetensors"), case / "h100.fmad.safetensors"
    recorded |= load_file(fused) if fmad and fused.exists() else {}
    assert len(runs) == 1 and runs[0].ok and recorded
    for name, want in recorded.items():
        assert torch.equal(buffers[name].view(torch.uint8), want.view(torch.uint8)), name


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
    from triton.tools.tensor_descriptor import TensorDescriptor

    x, y = torch.arange(16 * 32.0).reshape(16, 32), torch.ones(16, 32)
    with lanescope.triton.simulate():
        double_tile[(1,)](*(TensorDescriptor.from_tensor(tensor, [16, 32]) for tensor in [x, y]))
    assert torch.equal(y[:8], 2 * x[8:]) and not y[8:].any()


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
