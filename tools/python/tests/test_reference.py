"""`reference=`, `--reference` and `Report.why`."""

from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import lanescope
from lanescope import Error

SOURCE = Path(__file__).with_name("cuda") / "attention.cu"
ROWS, WIDTH = 48, 16


def attention(Q, K, V, **_):
    return {"O": torch.nn.functional.scaled_dot_product_attention(Q[None], K[None], V[None], is_causal=True)[0]}


def numpy_attention(Q, K, V, **_):
    scores = np.where(np.tri(ROWS, dtype=bool), Q @ K.T / 4, -np.inf)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return {"O": weights / weights.sum(1, keepdims=True) @ V}


@pytest.fixture
def launch(tmp_path):
    """Launches the attention kernel with one edit, and gives the report and the edited line."""

    def launch(old="", new="", *, reference=attention, convert=lambda it: it, **options):
        text = SOURCE.read_text()
        (tmp_path / "attention.cu").write_text(text.replace(old, new, 1))
        generator = torch.Generator().manual_seed(1)
        args = {name: convert(torch.randn(ROWS, WIDTH, generator=generator)) for name in "QKV"}
        args |= {"O": convert(torch.zeros(ROWS, WIDTH)), "rows": ROWS}
        report = lanescope.launch(tmp_path / "attention.cu", 2, 32, args, reference=reference, **options)
        return report, text[: text.index(old)].count("\n") + 1

    return launch


def mismatch(report):
    (finding,) = [it for it in report.findings if it.kind == "mismatch"]
    assert len({it["ptx_line"] for it in report.data["findings"][-1]["locations"]}) <= 8
    return finding


def explanation(report):
    return mismatch(report).detail["reference"]["explanation"]


def lines(report):
    return [it.line for it in mismatch(report).locations if it.label]


def test_a_right_kernel_agrees_but_for_rounding(launch):
    report, _ = launch()
    (agreement,) = report.data["agreements"]
    assert report.ok and agreement["compared"] == ROWS * WIDTH and 0 < agreement["largest"] < 1e-5


def test_a_mask_that_is_off_by_one_names_the_extra_key_and_its_line(launch):
    report, line = launch("key <= row", "key <= row + 1")
    extras = {it["extra"]["tensor"] for it in explanation(report)["clues"] if it["extra"]}
    assert extras == {"K", "V"} and lines(report)[0] == line


def test_a_wrong_constant_is_shown_with_the_right_one(launch):
    report, line = launch("0.25f", "0.0625f")
    (clue,) = explanation(report)["clues"]
    assert clue["is"] == "edit" and lines(report)[0] == line and "0.25" in str(report)


def test_rows_that_are_never_written_lead_to_the_guard(launch):
    report, line = launch("row >= rows", "row >= rows - 1")
    assert explanation(report)["relation"] == {"is": "never-written", "count": WIDTH}
    assert lines(report)[0] == line and "the last row" in str(report)


def test_a_dropped_tail_of_the_sum_leads_to_its_loop(launch):
    report, line = launch("d < WIDTH; d++) score", "d < WIDTH - 1; d++) score")
    missing = {it["missing"]["tensor"] for it in explanation(report)["clues"] if it["missing"]}
    assert missing == {"Q", "K"} and line in lines(report)[:3]


def test_the_library_exponential_of_zero_leaves_no_room_for_a_slip(launch):
    # `expf(0)` lies exactly between two integers of its range reduction.
    # `logf` then has a select, which no error of that size could tip.
    shifted = "expf(logf(expf(score - fmaxf(score, -9.f)) * expf(fmaxf(score, -9.f)))) {}"
    assert launch("__expf(score)", shifted.format(""))[0].ok
    assert not launch("__expf(score)", shifted.format("+ 1e-3f"))[0].ok


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, lambda it: it])
def test_a_numpy_function_is_probed_with_changed_inputs(launch, convert):
    def reference(Q, K, V, **_):
        return numpy_attention(*map(np.asarray, [Q, K, V]))

    assert launch(reference=reference, convert=convert)[0].ok
    report, line = launch("key <= row", "key <= row + 1", reference=reference, convert=convert)
    assert lines(report)[0] == line


def test_a_given_tolerance_overrides_and_rounding_is_named(launch):
    report, _ = launch(atol=0)
    assert [it["is"] for it in explanation(report)["clues"]] == ["only-rounding"]
    assert launch("0.25f", "0.2501f", atol=0.01)[0].ok
    assert not launch("0.25f", "0.2501f")[0].ok


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda **_: 1 / 0, "raises ZeroDivisionError at test_reference.py"),
        (lambda Q, **_: {"P": Q}, "`P`"),
        (lambda Q, **_: {"O": Q.T}, r"\[16, 48\]"),
        (lambda Q, **_: Q, "returns a Tensor"),
        (lambda queries: {}, "takes `queries`"),
    ],
)
def test_a_reference_that_cannot_be_used_is_an_error(launch, reference, words):
    with pytest.raises(Error, match=words):
        launch(reference=reference)


def test_why_gives_the_inputs_and_the_mask_after_the_arrays_have_changed(launch):
    arrays = []
    report, line = launch("key <= row", "key <= row", reference=None, convert=lambda it: arrays.append(it) or it)
    value = float(arrays[3][5, 3])
    for array in arrays:
        array.zero_()
    account = report.why("O", 5, 3)
    why = account.data
    assert float(why["value"]) == pytest.approx(value, rel=1e-3) and account == report.why("O[5, 3]")
    assert "Q[5, :]" in account and "K[0..6, :]" in account
    assert line in [it["location"]["line"] for it in why["decisions"]]


@triton.jit
def matmul(a, b, c, K, TAIL: tl.constexpr, SUMS: tl.constexpr):
    lanes = tl.arange(0, 64)
    total = tl.zeros((64, 64), SUMS)
    for k in range(0, K - TAIL, 64):
        x = tl.load(a + lanes[:, None] * K + k + lanes[None, :])
        y = tl.load(b + (k + lanes[:, None]) * 64 + lanes[None, :])
        total = tl.dot(x, y, total, out_dtype=SUMS)
    tl.store(c + lanes[:, None] * 64 + lanes[None, :], total)


def run_matmul(target, tail=0, sums=tl.float32, dtype=torch.float16):
    torch.manual_seed(0)
    a, b, c = torch.randn(64, 512).to(dtype), torch.randn(512, 64).to(dtype), torch.zeros(64, 64)
    with lanescope.triton.simulate(target, reference=lambda a, b, **_: {"c": a.double() @ b.double()}) as runs:
        matmul[(1,)](a, b, c, 512, tail, sums, num_stages=2)
    return runs[0]


@pytest.mark.parametrize("target", [80, 90])
def test_a_triton_loop_that_ends_early_is_the_first_place(target):
    report = run_matmul(target, tail=64)
    assert "448..512" in str(report)
    assert "range(0, K - TAIL, 64)" in Path(__file__).read_text().splitlines()[lines(report)[0] - 1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sums": tl.float16}, "accumulator"),
        ({"dtype": torch.float32}, "operands"),
        ({"dtype": torch.float8_e4m3fn}, "short-sums"),
    ],
)
def test_low_precision_is_no_error_and_the_lossiest_operation_is_named(options, cause):
    report = run_matmul(90, **options)
    assert report.ok and report.data["agreements"][0]["loss"]["is"] == cause


def test_the_command_calls_a_function_in_a_file(command, tmp_path, report):
    (tmp_path / "kernel.cu").write_text(SOURCE.read_text().replace("key <= row", "key < row + 2"))
    buffers = [
        f'buffers.{name} = {{ dtype = "f32", shape = [{ROWS}, {WIDTH}], fill = "normal", seed = {seed} }}'
        for seed, name in enumerate("QKVO")
    ]
    head = ['source = "kernel.cu"', "grid = 2", "block = 32", f'args = ["Q", "K", "V", "O", {ROWS}]']
    (tmp_path / "launch.toml").write_text("\n".join(head + buffers))
    done = command("run", "launch.toml", "--reference", f"{__file__}:attention", "--json", "report.json")
    assert done.returncode == 1 and "key < row + 2" in done.stdout
    assert [it["kind"] for it in report()["findings"]] == ["mismatch"]
    done = command("run", "launch.toml", "--reference", f"{__file__}:absent")
    assert done.returncode == 2 and "has no function `absent`" in done.stdout
