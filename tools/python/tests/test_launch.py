"""Launches, reports and scenarios."""

import ctypes
import mmap
import os
import pickle
import re
import signal
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import lanescope

COPY = """.version 8.0
.target sm_80
.entry copy(.param .u64 to, .param .u64 from, .param .s32 step, .param .f32 spin) {
    .reg .pred %p; .reg .b32 %t, %step, %x; .reg .b64 %to, %from;
    mov.pred %p, 0;
    ld.param.u64 %to, [to]; ld.param.u64 %from, [from]; ld.param.s32 %step, [step]; ld.param.f32 %x, [spin];
    again: @%p add.u32 %step, %step, 1; setp.gt.f32 %p, %x, 0.0; @%p bra again;
    mov.u32 %t, %tid.x; mad.wide.s32 %to, %t, 1, %to; mad.wide.s32 %from, %t, %step, %from;
    ld.global.u8 %x, [%from];
    st.global.u8 [%to], %x;
}"""


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int64])
def test_tensors_of_any_type_are_changed_in_place(dtype):
    source, target = torch.arange(16).to(dtype), torch.zeros(16).to(dtype)
    assert lanescope.launch(COPY, 1, source.nbytes, [target, source, 1, 0.0]).ok
    assert target.float().tolist() == source.float().tolist()


def test_views_share_their_storage():
    data = np.arange(16, dtype=np.uint8)
    assert lanescope.launch(COPY, 1, 4, [data[1:5], data[:7:-2], np.int32(-2), np.float32(0)]).ok
    assert list(data[:6]) == [0, 15, 13, 11, 9, 5]
    report = lanescope.launch(
        COPY, 1, 64, {"to": (data := np.arange(96, dtype=np.uint8))[32:], "from": data[:64], "step": 1, "spin": 0}
    )
    assert [finding.kind for finding in report.errors] == ["race"]


def test_an_empty_view_does_not_part_two_that_overlap():
    data = np.zeros(96, np.uint8)
    ptx = COPY.replace(".f32 spin", ".f32 spin, .param .u64 unused")
    report = lanescope.launch(ptx, 1, 64, [data[32:], data[:64], 1, 0.0, data[:0]])
    assert [finding.kind for finding in report.errors] == ["race"]


def test_the_gaps_of_a_view_are_out_of_bounds_and_stay_as_they_are():
    data, ones = np.zeros((2, 8), np.uint8), np.ones(16, np.uint8)
    [finding] = lanescope.launch(COPY, 1, 8, {"to": data[:, :6], "from": ones, "step": 1, "spin": 0}).errors
    assert finding.kind == "out-of-bounds" and not data[:, 6:].any()


def test_a_launch_touches_only_the_bytes_that_its_kernel_does():
    untouchable = mmap.mmap(-1, 1 << 28)
    data = np.frombuffer(untouchable, np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(data.ctypes.data + (1 << 16)), (1 << 28) - (1 << 16), 0) == 0
    report = lanescope.launch(COPY, 1, 4, [data, np.ones(4, np.uint8), 1, 0.0])
    assert report.ok and list(data[:5]) == [1, 1, 1, 1, 0]
    assert report.data["computed"][0]["unwritten"] == (1 << 28) - 4


def test_each_option_of_the_command_is_a_keyword(command):
    flags = re.findall(r"^ +--([a-z-]+)", command("run", "--help").stdout, re.MULTILINE)
    options = {flag.replace("-", "_"): None for flag in flags if flag != "golden"}
    arguments = [np.zeros(4, np.uint8), np.ones(4, np.uint8), 1, 0.0]
    assert "max_nesting" in options and lanescope.launch(COPY, 1, 4, arguments, **options).ok
    assert lanescope.launch(COPY, 1, 4, arguments, infer_shapes=True).ok
    with pytest.raises(TypeError, match="there is no option `speed`; there are arch, fmad"):
        lanescope.launch(COPY, 1, 4, arguments, speed=1)


def test_an_empty_list_of_checks_means_none():
    arguments = [np.zeros(4, np.uint8), np.ones(4, np.uint8), 1, 0.0]
    empty, none, default = (lanescope.launch(COPY, 1, 4, arguments, checks=checks) for checks in [[], "none", None])
    assert empty.text == none.text != default.text


def test_files_of_numpy_and_pytorch(tmp_path):
    (tmp_path / "copy.ptx").write_text(COPY)
    np.savez_compressed(tmp_path / "x.npz", x=np.arange(4, dtype=np.uint8), other=np.zeros(9))
    np.save(tmp_path / "x.npy", np.arange(4, dtype=np.uint8).view(ml_dtypes.float8_e5m2))
    torch.save(torch.zeros(4), tmp_path / "x.pt")

    def run(name):
        buffers = f"x = {{ file = '{name}' }}\ny = {{ dtype = 'torch.uint8', shape = [4] }}"
        launch = f"ptx = 'copy.ptx'\ngrid = 1\nblock = 4\nargs = ['y', 'x', 1, 0.0]\n[buffers]\n{buffers}"
        (tmp_path / "launch.toml").write_text(launch)
        lanescope.run(tmp_path / "launch.toml", out=tmp_path / "out.safetensors")
        return load_file(tmp_path / "out.safetensors")

    assert run("x.npz")["y"].tolist() == [0, 1, 2, 3] and run("x.npy")["x"].dtype == torch.float8_e5m2
    with pytest.raises(lanescope.Error, match="torch.load"):
        run("x.pt")


def test_paths_and_options_come_in_any_form(tmp_path):
    (tmp_path / "page.html").touch()
    [page] = os.scandir(tmp_path)
    (path := tmp_path / "copy.version2.ptx").write_text(COPY)
    arguments = [np.zeros(4, np.uint8), np.ones(4, np.uint8), 1, 0.0]
    for fmad, fuses in [(True, True), (False, False), ("on", True), ("off", False), (None, True)]:
        assert lanescope.launch(str(path), 1, 4, arguments, fmad=fmad, html=page).data["fmad"] == fuses
    assert '"name":"copy"' in (tmp_path / "page.html").read_text()


def test_a_report_names_elements_and_pickles():
    arguments = {"out": np.zeros((2, 3), np.uint8), "x": np.zeros(9, np.uint8), "step": 1, "spin": 0.0}
    report = pickle.loads(pickle.dumps(lanescope.launch(COPY, 1, 7, arguments)))
    [finding] = report.findings
    assert (report.ok, finding.kind, finding.location.ptx_line) == (False, "out-of-bounds", 10)
    assert "out[2, 0]" in str(report) and "\x1b" not in str(report) and "1 error" in repr(report)
    assert "--&gt; kernel.ptx:10" in report._repr_html_()


def test_errors_have_the_words_of_the_command(command, tmp_path):
    (tmp_path / "launch.toml").write_text("ptx = 'absent.ptx'\ngrid = 1\nblock = 1")
    with pytest.raises(lanescope.Error) as raised:
        lanescope.run(tmp_path / "launch.toml")
    assert command("run", tmp_path / "launch.toml").stdout == f"error: {pickle.loads(pickle.dumps(raised.value))}\n"

    data, frozen = np.ones(4, np.uint8), np.frombuffer(bytes(4), np.uint8)
    for arguments, options, words in [
        ([data], {}, "too few arguments"),
        ([frozen, data, 1, 0], {}, "`arg0`, which is read-only"),
        ([data, "data", 1, 0], {}, "`arg1` is a str"),
        ([data, data, 1, 0], {"arch": "sm_70"}, "invalid value 'sm_70'"),
        ([data, data, 1, 1.0], {"max_instructions": 1000}, "does not seem to end"),
        ([data, data, 1, 0], {"max_ptx_size": 100}, "--max-ptx-size"),
        ([data, data, 1, 0], {"max_registers": 4}, "--max-registers"),
        ([data, data, 1, 0], {"max_buffer_memory": "3", "max_stack_size": "1M", "max_nesting": 9}, "--max-buffer"),
    ]:
        with pytest.raises(lanescope.Error, match=words):
            lanescope.launch(COPY, 1, 4, arguments, **options)


def test_other_threads_run_and_ctrl_c_stops():
    # A job in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    data = np.ones(4, np.uint8)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) as raised:
        lanescope.launch(COPY, 1, 4, [data, data, 1, 1.0])
    assert raised.traceback[-1].name == "launch_job" and raised.value.__context__ is None


def test_the_command_ignores_ctrl_c_if_its_parent_does():
    script = """trap '' INT; exec "$0" -m lanescope exec -- sh -c 'kill -s INT $PPID; sleep 0.2'"""
    assert subprocess.run(["sh", "-c", script, sys.executable], capture_output=True).returncode == 0


def test_scenarios_take_settings_and_options():
    plain, swizzled = (
        lanescope.scenarios.gemm(m=64, n=64, tile=(64, 64, 64), smem=smem, timing=True)
        for smem in ["plain", "swizzled"]
    )
    assert plain.ok and plain.findings[0].kind == "bank-conflict" and plain.cycles > 1.5 * swizzled.cycles
    faulty = lanescope.scenarios.flash_attention(
        seq=64, causal=True, head_dim=64, fault="missing-trans", checks=["fragments"]
    )
    assert "wrong-fragment" in [finding.kind for finding in faulty.errors]
    with pytest.raises(lanescope.Error, match="there is no setting `size`"):
        lanescope.scenarios.gemm(size=3)


def test_scenarios_have_hopper_s_form_ragged_lengths_and_int4_weights():
    assert lanescope.scenarios.gemm(form="hopper", m=128, n=64, k=64, tile=(64, 64, 64), cluster=(2, 1)).ok
    assert lanescope.scenarios.flash_attention(form="hopper", lengths=[30, 70], kv_heads=1, window=16).ok
    faulty = lanescope.scenarios.int4_gemm(m=16, n=64, tile=(16, 64, 64), fault="scale-of-c-column")
    assert "wrong-scale" in [finding.kind for finding in faulty.errors]
    with pytest.raises(lanescope.Error, match="the nearest that works is `--k 80`"):
        lanescope.scenarios.gemm(form="hopper", k=77)
