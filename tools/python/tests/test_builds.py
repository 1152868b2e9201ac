"""Builds under `exec` and after `lanescope env`, and what is said about programs that were built without."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BARE = "nvcc -gencode arch=compute_80,code=sm_80"

pytestmark = pytest.mark.usefixtures("toolkit")


@pytest.fixture(autouse=True)
def source(tmp_path):
    shutil.copy(Path(__file__).parent / "cuda/product.cu", tmp_path)


def shell(script, folder):
    subprocess.run(["sh", "-c", script], cwd=folder, check=True)


def finds_the_fault(done):
    return done.returncode == 1 and "wrong-fragment" in done.stdout and "product.cu:" in done.stdout


@pytest.mark.parametrize(
    "build",
    [
        f"{BARE} product.cu",
        "nvcc -arch=native -cudart static product.cu",
        f"{BARE} -c product.cu && g++ product.o -lcudart_static -ldl -lrt -lpthread",
    ],
)
def test_a_build_gets_what_it_lacks(command, build):
    done = command("exec", "--", "sh", "-c", f"{build} && ./a.out exchange")
    assert finds_the_fault(done), done.stdout


def test_a_build_apart_takes_the_printed_settings(command, tmp_path):
    shell(f"{command('env').stdout} {BARE} product.cu", tmp_path)
    assert finds_the_fault(command("exec", "./a.out", "exchange"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("", "has the CUDA runtime linked in"), ("-cudart none -l:libcudart.so.13", "has only machine code")],
)
def test_an_earlier_build_gets_the_line_that_repeats_it(command, tmp_path, flags, cause):
    (tmp_path / "Makefile").write_text(f"a.out:\n\t{BARE} {flags} product.cu\n")
    shell("make", tmp_path)
    for words in [["./a.out"], ["sh", "-c", "./a.out; true"]]:
        done = command("exec", *words)
        assert done.returncode == 2 and cause in done.stdout, done.stdout
    [line] = [line for line in done.stdout.splitlines() if line.startswith("  lanescope exec")]
    assert command(*shlex.split(line)[1:]).returncode == 0 and finds_the_fault(command("exec", "./a.out", "exchange"))


def test_relocatable_code_is_linked(command, tmp_path):
    shared = "#include <cstdio>\ntemplate <int N> __noinline__ __device__ int twice(int x) { return N * x; }\n"
    (tmp_path / "a.cu").write_text(f"""{shared} static __device__ int own = 1; __device__ int other(int*);
        __global__ void kernel(int* to) {{ printf("%d\\n", twice<2>(own) + other(to)); }}
        int main() {{ int* to; cudaMalloc(&to, 4); kernel<<<1, 2>>>(to); cudaDeviceSynchronize(); }}""")
    (tmp_path / "b.cu").write_text(f"""{shared} static __device__ int own = 20;
        __device__ int other(int* to) {{ *to = threadIdx.x; printf("in b\\n"); return twice<2>(own); }}""")
    done = command("exec", "--", "sh", "-c", f"{BARE} -rdc=true a.cu b.cu && ./a.out")
    assert "in b\nin b\n42\n42\n" in done.stdout and "error[race]" in done.stdout and "b.cu:4" in done.stdout, (
        done.stdout
    )


LOAD_CUBIN = """
import sys
import numpy as np
from cuda.bindings import driver, runtime

def ok(status, *results):
    assert status == 0, status
    return results[0] if results else None

module = ok(*driver.cuModuleLoad(sys.argv[1].encode()))
data = np.array([ok(*runtime.cudaMalloc(4))], np.uint64)
arguments = np.array([data.ctypes.data], np.uint64)
kernel = ok(*driver.cuModuleGetFunction(module, b"set"))
ok(*driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments.ctypes.data, 0))
result = np.zeros(1, np.int32)
ok(*runtime.cudaMemcpy(result, int(data[0]), 4, runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost))
print("got", result[0], "on", ok(*runtime.cudaGetDeviceProperties(0)).name.decode())
"""


def test_cuda_python_loads_a_cubin_whose_ptx_was_kept(command, tmp_path):
    (tmp_path / "set.cu").write_text('extern "C" __global__ void set(int* to) { *to = VALUE; }')
    build = "nvcc -arch=sm_90 --cubin set.cu"
    shell(f"{build} -DVALUE=1 -o apart.cubin", tmp_path)
    assert command("exec", *build.split(), "-DVALUE=7").returncode == 0
    kept, apart = (command("exec", sys.executable, "-c", LOAD_CUBIN, name) for name in ["set.cubin", "apart.cubin"])
    assert kept.returncode == 0 and "got 7 on H100 (lanescope)" in kept.stdout, kept.stdout
    assert apart.returncode == 2 and "was not compiled under `lanescope exec`" in apart.stdout, apart.stdout
