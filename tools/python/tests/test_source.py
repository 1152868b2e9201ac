"""Launch files with a `source`."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import lanescope

KERNEL = """#include "value.h"
namespace demo {
template <int N> __global__ void fill(int* out) { out[threadIdx.x] = N * VALUE + EXTRA; }
template __global__ void fill<1>(int*);
template __global__ void fill<2>(int*);
}
"""
LAUNCH = """source = "kernel.cu"
flags = ["-DEXTRA=3"]
include = ["my headers"]
kernel = "demo::fill<2>"
grid = 1
block = 2
args = ["out"]
buffers.out = { dtype = "i32", shape = [2] }
"""


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "project"
    (folder / "my headers").mkdir(parents=True)
    for name, text in {"kernel.cu": KERNEL, "launch.toml": LAUNCH, "my headers/value.h": "#define VALUE 10"}.items():
        (folder / name).write_text(text)
    return folder


def test_the_cache_follows_headers_and_flags(command, folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := folder / "cache"))

    def run():
        done = command("run", "project/launch.toml", "--out", folder / "out.safetensors")
        assert done.returncode == 0, done.stdout
        return load_file(folder / "out.safetensors")["out"][1], [
            file.stat().st_mtime_ns for file in cache.rglob("*.ptx")
        ]

    first = run()
    assert first[0] == 23 and run() == first
    (folder / "my headers/value.h").write_text("#define VALUE 20")
    assert run()[0] == 43
    (folder / "launch.toml").write_text(LAUNCH.replace("EXTRA=3", "EXTRA=4"))
    assert run()[0] == 44
    # A new header comes before the one that was read.
    (folder / "value.h").write_text("#define VALUE 30")
    assert run()[0] == 64


def test_a_launch_file_runs_no_program(command, folder, tmp_path):
    name = "$(touch owned)`touch owned`.cu"
    (folder / "kernel.cu").rename(folder / name)
    for module in ["nvidia.py", "glob.py"]:
        (tmp_path / module).write_text("open('owned', 'w')")
    (folder / "launch.toml").write_text(LAUNCH.replace("kernel.cu", name))
    assert command("run", "project/launch.toml").returncode == 0
    (folder / "launch.toml").write_text(LAUNCH.replace("kernel.cu", name).replace("=3", "=$(touch owned)"))
    assert "could run a program" in command("run", "project/launch.toml").stdout
    assert not list(tmp_path.rglob("owned"))


def test_init_takes_the_flags_of_nvcc(command, folder, tmp_path):
    done = command("init", "project/kernel.cu", "-DEXTRA=1", "-Iproject/my headers")
    (tmp_path / "new.toml").write_text(done.stdout)
    assert 'fill = "normal"' in done.stdout and command("run", "new.toml").returncode == 0, done.stdout


PADDED = """__global__ void tile(const int4* in, int4* out) {
  __shared__ __align__(128) short t[16]ROW;
  int l = threadIdx.x; int4 v;
  *(int4*)&t[l / 2][l % 2 * 8] = in[l];
  __syncthreads();
  unsigned address = __cvta_generic_to_shared(&t[l % 16][l / 16 * 8]);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(address));
  out[l] = v;
}"""


@pytest.mark.parametrize(("row", "kind"), [(24, "unpadding"), (32, "swizzle")])
def test_advice_has_the_declared_rows_and_may_drop_a_padding(tmp_path, row, kind):
    (tmp_path / "tile.cu").write_text(PADDED.replace("ROW", f"[{row}]"))
    [advice] = lanescope.launch(tmp_path / "tile.cu", 1, 32, list(np.zeros((2, 256), np.int16))).data["advice"]
    best = advice["remedies"][0]
    assert (advice["row_elements"], best["kind"]) == (row, kind) and best["wavefronts"] < advice["wavefronts"]
    # Pasted in place of the index, it does what it says.
    advised = PADDED.replace("[16]ROW", f"[{16 * row}]").replace("t[l / 2][l % 2 * 8]", "t[at(l / 2, l % 2 * 8)]")
    advised = advised.replace("t[l % 16][l / 16 * 8]", "t[at(l % 16, l / 16 * 8)]")
    (tmp_path / "tile.cu").write_text(f"__device__ int at(int row, int column) {{ return {best['rows']}; }}\n{advised}")
    report = lanescope.launch(tmp_path / "tile.cu", 1, 32, list(np.zeros((2, 256), np.int16)))
    assert report.ok and sum(line["wavefronts"] for line in report.data["shared"]) == best["wavefronts"]


def test_findings_and_errors_point_at_the_source(command, folder):
    (folder / "launch.toml").write_text(LAUNCH.replace("block = 2", "block = 3"))
    assert "out[threadIdx.x] = N * VALUE" in command("run", "project/launch.toml").stdout
    (folder / "launch.toml").write_text(LAUNCH.replace('"-DEXTRA=3"', ""))
    done = command("run", "project/launch.toml")
    assert done.returncode == 2 and "kernel.cu(3)" in done.stdout and "EXTRA" in done.stdout


def test_init_and_python_take_a_source(command, folder):
    (folder / "kernel.cu").write_text(KERNEL.replace('#include "value.h"', "enum { VALUE = 5, EXTRA = 1 };"))
    assert 'kernel = "demo::fill<1>"\n# or     "demo::fill<2>"' in command("init", "project/kernel.cu").stdout
    out = np.zeros(4, np.int32)
    assert (
        lanescope.launch(folder / "kernel.cu", 1, 4, [out], kernel="demo::fill<2>(int*)").ok and list(out) == [11] * 4
    )
    with pytest.raises(lanescope.Error, match="several kernels are called `fill`"):
        lanescope.launch(folder / "kernel.cu", 1, 4, [out], kernel="fill")
