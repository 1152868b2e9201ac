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
