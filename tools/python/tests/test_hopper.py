"""Hopper's kernels from Python, from Triton and under `exec`."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import lanescope


def test_tensor_maps_take_their_shapes_from_arrays(root):
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in [(100, 256), (72, 128)])
    c = np.zeros((100, 128), np.float16)
    arrays = {"A": a[:, 8:80], "B": b, "C": c}
    maps = {name: lanescope.TensorMap(array, [64, 64], swizzle="128B") for name, array in arrays.items()}
    report = lanescope.launch(root / "scenarios/examples/hopper/kernel.ptx", [2, 2], 160, {**maps, "K": 72})
    assert report.ok and not report.findings
    assert (c == arrays["A"] @ b).all()
    for wrong, words in [
        (lanescope.TensorMap(b.T, [64, 64]), "last axis is contiguous"),
        (lanescope.TensorMap(b, [64, 64], swizzle="32B"), "tensor map `B`: .*swizzle"),
        (lanescope.TensorMap(b, [64, -1]), "tensor map `B`: .*-1"),
    ]:
        with pytest.raises(lanescope.Error, match=words):
            lanescope.launch(root / "scenarios/examples/hopper/kernel.ptx", [2, 2], 160, {**maps, "B": wrong, "K": 72})


@triton.jit
def product(a, b, c, IS_SPECIALIZED: tl.constexpr, IMPRECISE: tl.constexpr):
    sums = tl.zeros([128, 128], tl.float32)
    for k in tl.range(0, 256, 128, warp_specialize=IS_SPECIALIZED):
        sums = tl.dot(a.load([0, k]), b.load([0, k]).T, sums, max_num_imprecise_acc=IMPRECISE)
    tl.store(c + 128 * tl.arange(0, 128)[:, None] + tl.arange(0, 128)[None, :], sums)


@triton.jit
def product_of_pointers(a, b, c, IS_SPECIALIZED: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [128, 256], [256, 1], [128, 128])
    product(a, tl.make_tensor_descriptor(b, [128, 256], [256, 1], [128, 128]), c, IS_SPECIALIZED, None)


def operands(dtype, draw=lambda shape: torch.randint(-2, 3, shape)):
    torch.manual_seed(0)
    return [draw((128, 256)).to(dtype) for _ in "ab"]


def multiplied(a, b, imprecise=None, **settings):
    c = torch.zeros(128, 128)
    product[(1,)](*(TensorDescriptor.from_tensor(x, [128, 128]) for x in [a, b]), c, False, imprecise, **settings)
    return c


@pytest.mark.parametrize("settings", [{}, {"num_ctas": 2}, {"imprecise": 64}])
def test_triton_compiles_for_hopper(settings):
    a, b = operands(torch.float8_e4m3fn)
    with lanescope.triton.simulate() as runs:
        assert torch.equal(multiplied(a, b, num_stages=2, **settings), a.float() @ b.float().T)
    assert runs[0].errors == [] and "wgmma" in {row["op"] for row in runs[0].data["shared"]}


# Triton 3.6 specialises warps only with such descriptors. With the host's, it copies whole boxes into halved buffers.
@pytest.mark.parametrize("is_specialized", [False, True])
def test_a_triton_kernel_makes_its_own_descriptors(is_specialized):
    a, b = operands(torch.float16)
    c = torch.zeros(128, 128)
    with lanescope.triton.simulate() as runs:
        product_of_pointers[(1,)](a, b, c, is_specialized, num_stages=2)
    assert runs[0].errors == [] and torch.equal(c, a.float() @ b.float().T)


def test_the_target_and_the_arithmetic_follow_each_other():
    a, b = operands(torch.float8_e4m3fn, torch.randn)
    results = []
    for options in [{}, {"target": 89}, {"arch": "sm_89"}]:
        with lanescope.triton.simulate(**options) as runs:
            results.append((multiplied(a, b, num_stages=1), runs[0].data["arch"]))
    assert [arch for _, arch in results] == ["sm_90", "sm_89", "sm_89"]
    assert torch.equal(results[1][0], results[2][0]) and not torch.equal(results[0][0], results[1][0])


def test_a_program_encodes_maps_and_its_capture_runs(build, command, tmp_path):
    done = command(
        "exec", "--capture", "saved", "--", build("tensor_maps.cu", "-gencode=arch=compute_90a,code=compute_90a")
    )
    assert done.returncode == 0 and "the last element is 32, and a wide box gives 1" in done.stdout, done.stdout
    assert "`cuTensorMapEncodeTiled` fails" in done.stdout
    again = command("run", tmp_path / "saved/0001-gemm/launch.toml")
    assert again.returncode == 0 and "over k in 0..128" in again.stdout, again.stdout
