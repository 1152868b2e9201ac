"""`lanescope exec`"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file


@pytest.fixture(scope="module")
def runtime(build):
    return build("runtime.cu", "-arch=sm_80")


@pytest.fixture(scope="module")
def product(build):
    return build("product.cu", "-arch=sm_80")


def marked(name, mark):
    lines = (Path(__file__).parent / "cuda" / name).read_text().splitlines()
    return f"{name}:{next(number for number, line in enumerate(lines, 1) if line.endswith('// ' + mark))}"


def test_a_program_gets_what_cuda_would_give(command, runtime):
    done = command("exec", "--", runtime)
    assert done.returncode == 0, done.stdout
    assert "before\nblock 0 of 2\nblock 1 of 2\nafter 7\nall is well\n" in done.stdout
    assert "scale<7>: 4 blocks of 256 threads" in done.stdout and "a GPU refuses this `cudaMemset`" in done.stdout


@pytest.mark.parametrize("flags", [["--no-compress"], ["--compress-mode=speed"], ["--default-stream", "per-thread"]])
def test_other_builds(command, build, flags):
    done = command("exec", build("runtime.cu", "-arch=sm_80", *flags))
    assert done.returncode == 0 and "all is well" in done.stdout, done.stdout


@pytest.mark.skipif("CUDA_12" not in os.environ, reason="CUDA_12 names no toolkit")
def test_cuda_12(command, tmp_path):
    cuda = Path(os.environ["CUDA_12"])
    source = Path(__file__).parent / "cuda/runtime.cu"
    flags = ["-arch=sm_80", "-cudart", "shared", f"-I{cuda}/targets/x86_64-linux/include", f"-L{cuda}/lib"]
    subprocess.run([cuda / "bin/nvcc", *flags, source, "-o", tmp_path / "program"], check=True)
    done = command("exec", "./program")
    assert b"libcudart.so.12" in (tmp_path / "program").read_bytes()
    assert done.returncode == 0 and "all is well" in done.stdout, done.stdout


def test_a_fault_is_named_once_for_all_launches(command, report, runtime):
    done = command("exec", "--json", "report.json", "--", "sh", "-c", f"{runtime} race; {runtime} race")
    assert done.returncode == 1 and marked("runtime.cu", "race") in done.stdout
    assert (report()["status"], report()["kernels"][0]["launches"]) == (0, 6)
    assert [finding["kind"] for finding in report()["findings"]] == ["race"]


@pytest.mark.parametrize(("way", "name"), [("overrun", "`alloc1`"), ("freed", "`alloc1 (freed)`")])
def test_a_bad_address_fails_later_calls(command, runtime, way, name):
    done = command("exec", runtime, way)
    assert done.returncode == 1 and done.stdout.startswith("cudaErrorIllegalAddress\n")
    assert f"past the end of {name}" in done.stdout and marked("runtime.cu", "out-of-bounds") in done.stdout


def test_a_program_that_fails_gives_1(command, runtime):
    done = command("exec", runtime, "fail")
    assert done.returncode == 1 and "exit status: 7" in done.stdout


def test_what_cannot_run_says_what_to_do(command, runtime):
    for words, advice in [
        ([runtime, "texture"], "`cudaDestroyTextureObject`, which lanescope does not have; use plain global memory"),
        (["--tensor", "1=A:f32[65]", runtime, "race"], "allocation 1 has 256"),
        (["./absent"], "cannot run `./absent`"),
    ]:
        done = command("exec", *words)
        assert done.returncode == 2 and advice in done.stdout, done.stdout


def test_a_refusal_keeps_the_report_so_far(command, report, runtime):
    assert command("exec", "--json", "report.json", runtime, "texture").returncode == 2
    assert [finding["kind"] for finding in report()["findings"]] == ["race"]
    assert "cudaDestroyTextureObject" in report()["refusals"][0] and report()["unchecked"][0]["reason"] == "unfinished"


@pytest.mark.parametrize(
    ("flags", "launches"), [([], 3), (["--launches=2"], 2), (["--kernel=rot*"], 3), (["--kernel=scale"], 0)]
)
def test_launches_can_be_left_unchecked(command, report, runtime, flags, launches):
    done = command("exec", "--json", "report.json", *flags, runtime, "race")
    assert sum(finding["launches"] for finding in report()["findings"]) == launches
    assert report()["kernels"][0]["launches"] == 3 and ("left out" in done.stdout) == (launches < 3)


def test_many_kernels_fit_a_screen(command, report, build, tmp_path):
    (tmp_path / "many.cu").write_text("""
        template <int N> __global__ void kernel(int* to) { to[threadIdx.x / (N % 20 == 19 ? 2 : 1)] = threadIdx.x; }
        template <int N> void launch(int* to) { kernel<N><<<1, 64>>>(to); if constexpr (N > 0) launch<N - 1>(to); }
        int main() { int* to; cudaMalloc(&to, 256); for (int i = 0; i < 40; i++) launch<49>(to); }""")
    program = build(tmp_path / "many.cu", "-arch=sm_80")
    done = command("exec", "--json", "report.json", program)
    [finding] = report()["findings"]
    assert (finding["kind"], finding["first_launch"], finding["launches"]) == ("race", 11, 80)
    assert len(done.stdout.splitlines()) < 40 and "2,000 launches of 50 kernels" in done.stdout
    assert command("exec", "--full", program).stdout.count("1 block of 64 threads") == 50


def test_captured_launches_run_on_dask(command, product, root, tmp_path):
    command("exec", "--capture", "all", "--", "sh", "-c", f"{product}; {product} exchange")
    words = [sys.executable, root / "tools/python/examples/on_dask.py", tmp_path / "all"]
    done = subprocess.run(words, text=True, capture_output=True, timeout=120)
    assert done.returncode == 1 and done.stdout.endswith("1 of 2 launches failed\n"), done.stdout + done.stderr
    assert "0002-product" in done.stdout and "wrong-fragment" in done.stdout


def test_shapes_are_inferred_or_declared(command, product):
    right, wrong = command("exec", product), command("exec", product, "exchange")
    assert right.returncode == 0 and "`alloc1` [16, 64], `alloc2` [8, 64]" in right.stdout
    assert wrong.returncode == 1 and "wrong-fragment" in wrong.stdout and marked("product.cu", "mma") in wrong.stdout
    declared = command("exec", "--tensor=1=A:f16[16,64]", "--tensor=2=B:f16[8,64]", "--tensor=3=C:f32[16,8]", product)
    assert "C[m, n] = Σ A[m, k] · B[n, k] over k in 0..64" in declared.stdout


def test_programs_whose_launches_look_alike_keep_their_own_shapes(command, build, product, tmp_path):
    source = (Path(__file__).parent / "cuda/product.cu").read_text()
    (tmp_path / "narrow.cu").write_text(source.replace("m * K", "m * 32").replace("k < K", "k < 32"))
    done = command("exec", "--", "sh", "-c", f"{product}; {build(tmp_path / 'narrow.cu', '-arch=sm_80')}")
    assert done.returncode == 0 and "`alloc1` [16, 64]" in done.stdout and "`alloc1` [32, 32]" in done.stdout


def test_a_script_may_start_more_processes_than_files_can_be_open(product):
    script = 'ulimit -n 32; exec "$0" exec -- sh -c "for i in $(seq -s " " 50); do $1 || exit; done"'
    words = ["sh", "-c", script, Path(sys.executable).with_name("lanescope"), product]
    done = subprocess.run(words, text=True, capture_output=True, timeout=120)
    assert done.returncode == 0 and "those of 50 launches" in done.stdout, done.stdout + done.stderr


def test_the_page_has_each_kernel_with_its_findings_and_its_source(command, product, runtime, tmp_path):
    done = command("exec", "--html", "page.html", "--", "sh", "-c", f"{product}; {product} exchange; {runtime} race")
    page = (tmp_path / "page.html").read_text()
    first, second = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])
    kinds = [[finding["kind"] for finding in kernel["report"]["findings"]] for kernel in [first, second]]
    assert done.returncode == 1 and first["name"] == "product" and kinds == [["wrong-fragment"], ["race"]]
    assert "those of 2 launches" in first["report"]["notes"][-1] and first["report"]["timing"]["cycles"] > 0
    assert "unsigned below = word(A, row + 8, k)" in page

    assert command("exec", "--html", "page.html", "./absent").returncode == 2
    assert (tmp_path / "page.html").read_text() == page


def test_captured_launches_run_again(command, product, runtime, tmp_path):
    command("exec", "--capture", "wrong", product, "exchange")
    again = command("run", "wrong/0001-product/launch.toml")
    assert again.returncode == 1 and "wrong-fragment" in again.stdout

    command("exec", "--capture", "all", runtime)
    assert command("run", "all/0001-scale/launch.toml", "--out", "out.safetensors").returncode == 0
    assert list(load_file(tmp_path / "out.safetensors")["alloc3"].view("i4")[988:992]) == [7, 993 * 2 + 7, -1, -1]


def test_a_capture_tells_allocations_of_one_name_apart(command, product):
    tensors = ["--tensor=1=A:f16[16,64]", "--tensor=2=A:f16[8,64]", "--tensor=3=__metadata__:f32[16,8]"]
    assert command("exec", "--capture", "all", *tensors, product).returncode == 0
    again = command("run", "all/0001-product/launch.toml")
    assert again.returncode == 0 and "__metadata__-3[m, n] = Σ A[m, k] · A-2[n, k]" in again.stdout, again.stdout


def test_cutlass_examples_run_without_an_alarm(command, cutlass_examples):
    cute, tf32 = cutlass_examples
    # The example has no f16 kernel for its default layouts, N and T, and says so with an assertion of its own.
    done = command("exec", "--", cute, "256", "256", "128")
    assert done.returncode == 1 and "Not implemented" in done.stdout and "error[" not in done.stdout, done.stdout
    done = command("exec", "--", cute, "256", "256", "128", "T", "N")
    assert "checked: 8,192 of 8,192 mma operands" in done.stdout, done.stdout
    assert done.returncode == 0 and "CUTE_GEMM:" in done.stdout and "those of 101 launches" in done.stdout, done.stdout
    done = command("exec", "--", tf32, "--m=256", "--n=128", "--k=96", "--iterations=2")
    assert done.returncode == 0 and "Passed" in done.stdout, done.stdout
