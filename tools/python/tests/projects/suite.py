"""A test suite as it is written for a GPU. `test_pytorch.py` runs it. Tests that are named `wrong` have a fault."""

import copy
import io
import threading

import pytest
import torch
import triton
import triton.language as tl
from torch import nn
from torch.nn import functional
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def double_kernel(source, target, count, pitch, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(source + tl.program_id(0) * pitch + columns, columns < count)  # load
    tl.store(target + tl.program_id(0) * count + columns, 2 * row, columns < count)


def double(x, y=None, count=None):
    y = x.new_empty(x.shape) if y is None else y
    double_kernel[(x.shape[0],)](x, y, count or x.shape[1], x.stride(0), BLOCK=64)
    return y


@pytest.fixture
def x():
    return torch.arange(160.0, device="cuda").view(4, 40)


def test_the_device():
    assert torch.cuda.is_available() and torch.cuda.device_count() == 1
    assert (
        torch.cuda.get_device_capability() == (9, 0)
        and torch.cuda.get_device_properties(0).multi_processor_count == 132
    )
    before = torch.cuda.memory_allocated()
    ones = torch.ones(1024, device="cuda")
    assert ones.is_cuda and ones.device == torch.device("cuda:0") and torch.cuda.memory_allocated() == before + 4096
    assert repr(ones[:2]) == "tensor([1., 1.], device='cuda:0')"
    with pytest.raises(RuntimeError, match="device"):
        ones + torch.ones(1024)
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device="cuda:1")


def in_place(x):
    x[1::2, 3:].add_(x[::2, :-3]).t().cumsum_(0)
    return x


def with_out(x):
    return torch.cat([x, x.t().t()], out=x.new_empty(0))


OPERATORS = [
    in_place,
    with_out,
    lambda x: x.t()[3:].expand(2, -1, -1).sum(0),
    lambda x: x.unfold(1, 4, 2).amax(-1),
    lambda x: x[x > 50].flip(0),
    lambda x: x.index_put((torch.tensor([2, 0]),), x[:2]),
    lambda x: torch.stack(x.sort(descending=True)),
    lambda x: torch.unique(x // 7),
    lambda x: (x.half() / 64).softmax(1, dtype=torch.float32),
    lambda x: x.to(torch.float8_e4m3fn).float(),
    lambda x: torch.view_as_real(torch.complex(x, x).conj() * 1j),
    lambda x: torch.linalg.solve(x[:, :4] + 99 * torch.eye(4, device=x.device), x),
    lambda x: x.clone().resize_(200)[:160],
    lambda x: torch._foreach_mul([x, x], 2)[1],
    lambda x: functional.conv2d(x.view(1, 4, 5, 8), x.view(4, 1, 5, 8), groups=4, padding=1),
    lambda x: functional.scaled_dot_product_attention(*[x.view(1, 2, 10, 8) / 99] * 3, is_causal=True),
    lambda x: x[:0].sum() + x.new_tensor(x.max().item()),
]


@pytest.mark.parametrize("operator", OPERATORS, ids=range(len(OPERATORS)))
def test_operators_agree_with_the_cpu(operator, x):
    want, got = operator(x.cpu()), operator(x)
    assert got.is_cuda
    torch.testing.assert_close(got.cpu(), want, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training(dtype):
    torch.manual_seed(0)
    layers = [nn.Embedding(9, 16), nn.TransformerEncoderLayer(16, 2, 32, 0.0), nn.RMSNorm(16), nn.Linear(16, 9)]
    twin = nn.Sequential(*layers)
    model = copy.deepcopy(twin).cuda()
    tokens = torch.randint(9, (5, 3))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    losses = []
    for _ in range(12):
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            loss = functional.cross_entropy(model(tokens.cuda()).flatten(0, 1), tokens.cuda().flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[0] == pytest.approx(
        functional.cross_entropy(twin(tokens).flatten(0, 1), tokens.flatten()).item(), 0.02
    )
    assert losses[-1] < losses[0] / 2


def test_random_numbers():
    torch.manual_seed(1)
    state = torch.cuda.get_rng_state()
    first = torch.randn(9, device="cuda")
    second = torch.randn(9, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.randn(9, device="cuda"), first) and not torch.equal(first, second)
    assert torch.equal(torch.randn(9, device="cuda", generator=torch.Generator("cuda").manual_seed(1)), first)


def test_saving_and_sharing(x):
    torch.save(x, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded.is_cuda and torch.equal(copy.deepcopy(loaded), x) and torch.from_dlpack(x).data_ptr() == x.data_ptr()


def test_views_and_threads(x):
    results = []
    threads = [threading.Thread(target=lambda: results.append(double(x[:, :30]))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 4 and all(torch.equal(result, 2 * x[:, :30]) for result in results)


@triton.jit
def transpose_kernel(source, target):
    target.store([0, 0], source.load([0, 0]).T)


def test_descriptors():
    a, b = torch.randn(32, 32, device="cuda"), torch.empty(32, 32, device="cuda")
    transpose_kernel[(1,)](*(TensorDescriptor.from_tensor(it, [32, 32]) for it in [a, b]))
    assert torch.equal(b, a.T)


def test_a_benchmark_takes_one_call(x):
    calls = []
    assert 1e-3 <= triton.testing.do_bench(lambda: calls.append(double(x))) < 0.1 and len(calls) == 1


def test_compiled(x):
    def function(x):
        return double(x.sin()).softmax(1)

    torch.testing.assert_close(torch.compile(function, mode="reduce-overhead")(x), function(x))


def on_side_stream(x, waits):
    side = torch.cuda.Stream()
    if waits:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return side, double(x)


def test_streams(x):
    side, y = on_side_stream(x, waits=True)
    torch.cuda.current_stream().wait_stream(side)
    assert torch.equal(y, 2 * x)


def test_wrong_side_stream_does_not_wait(x):
    on_side_stream(x + 1, waits=False)


@pytest.mark.parametrize("records", [pytest.param(True, id="right"), pytest.param(False, id="wrong")])
def test_record_stream(x, records):
    temporary = x + 1
    side, _ = on_side_stream(temporary, waits=True)
    if records:
        temporary.record_stream(side)
    del temporary
    torch.zeros_like(x)


@pytest.mark.parametrize("waits", [pytest.param(True, id="right"), pytest.param(False, id="wrong")])
def test_pinned_memory(x, waits):
    host = torch.empty(4, 40, pin_memory=True).copy_(x, non_blocking=True)
    if waits:
        torch.cuda.synchronize()
    assert host[3, 39].item() == 159


def test_a_graph(x):
    double(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = double(x + 1).sum(1)
        x.mul_(2)
    first = x.clone()
    graph.replay()
    graph.replay()
    assert torch.equal(x, 4 * first) and torch.equal(y, (4 * first + 2).sum(1))


def test_wrong_input_is_freed_under_a_graph(x):
    temporary = x + 1
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double(temporary)
    del temporary
    graph.replay()


def test_wrong_load_reaches_the_gaps_of_a_view(x):
    double(x[:, :30], torch.empty(4, 31, device="cuda"), count=31)


@pytest.mark.xfail
def test_wrong_input_is_unwritten():
    assert double(torch.empty(4, 40, device="cuda")) is None


def test_what_a_kernel_leaves_out_is_no_number(x):
    y = torch.empty_like(x)
    double(x[:3], y)
    assert y[:3].isfinite().all() and y[3].isnan().all()
