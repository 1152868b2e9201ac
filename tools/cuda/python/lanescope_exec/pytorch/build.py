"""Compiles the device against the installed PyTorch, into the user's cache."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import os
import runpy
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from .. import server
from . import toolkit

HERE = Path(__file__).parent
OLDEST_RELEASE = (2, 9)
# C++ extensions are linked with these two, and find the device in them.
LIBRARY, OTHER_NAME = "libc10_cuda.so", "libtorch_cuda.so"
# A CUDA build generates these headers, and extensions include them.
HEADERS = {
    "c10/cuda/impl/cuda_cmake_macros.h": "",
    "ATen/cuda/CUDAConfig.h": "".join(
        f"#define AT_{name}_ENABLED() 0\n" for name in ["CUDNN", "CUSPARSELT", "HIPSPARSELT", "ROCM", "MAGMA"]
    ),
}
CPU_BUILD = "`pip install torch --index-url https://download.pytorch.org/whl/cpu`, or conda-forge's `pytorch-cpu`"


class Unsupported(Exception):
    """Why this PyTorch cannot get the device."""


def _first_with(file: str, *folders: Path) -> Path:
    for folder in folders:
        if (folder / file).exists():
            return folder
    raise Unsupported(f"its `{file}` is not installed")


def _run_together(commands: list[list[str]], folder: str, release: str) -> None:
    try:
        running = [subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) for command in commands]
    except OSError as error:
        raise Unsupported(
            f"the device takes a C++ compiler to build, and `CXX` or `c++` does not start: {error}"
        ) from None
    messages = [process.communicate()[1] for process in running]
    if any(process.returncode for process in running):
        errors = [line for line in "".join(messages).splitlines() if "error" in line]
        raise Unsupported(f"the device does not compile against its release {release}:\n" + "\n".join(errors[:4]))


def _compile(folder: Path, include: Path, lib: Path, release: str) -> None:
    print(f'lanescope: building the "cuda" device for PyTorch {release}, once', file=sys.stderr, flush=True)
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    sources = sorted(HERE.glob("*.cpp"))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        flags = ["-std=c++20", "-fPIC", "-w", "-isystem", str(include), "-c"]
        _run_together([[*compiler, *flags, str(source)] for source in sources], scratch, release)
        objects = [f"{source.stem}.o" for source in sources]
        flags = ["-shared", f"-Wl,-soname,{LIBRARY}", f"-L{lib}", "-lc10", "-ltorch_cpu", "-Xlinker", f"-rpath={lib}"]
        _run_together([[*compiler, *objects, *flags, "-o", LIBRARY]], scratch, release)
        for name, text in HEADERS.items():
            (folder / "include" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "include" / name).write_text(text)
        (folder / OTHER_NAME).unlink(missing_ok=True)
        (folder / OTHER_NAME).symlink_to(LIBRARY)
        Path(scratch, LIBRARY).rename(folder / LIBRARY)


def load(package: Path) -> ctypes.CDLL:
    """Loads the device for the PyTorch in that folder, and lets compilers find what extensions need."""
    version = runpy.run_path(str(_first_with("version.py", package) / "version.py"))
    release = version["__version__"]
    if version.get("cuda") or version.get("hip"):
        raise Unsupported(
            f"{release} is a build for GPUs, whose own kernels have no PTX. Install a CPU build: {CPU_BUILD}"
        )
    if tuple(map(int, release.split(".")[:2])) < OLDEST_RELEASE:
        raise Unsupported(f"its release {release} is older than {OLDEST_RELEASE[0]}.{OLDEST_RELEASE[1]}")
    # conda keeps the headers and the libraries outside the package, in the prefix above `lib/python3.x/site-packages`.
    prefix = (package / "../../../..").resolve()
    include = _first_with("ATen/ATen.h", package / "include", prefix / "include")
    lib = (_first_with("libtorch_cpu.so", package / "lib", prefix / "lib") / "libtorch_cpu.so").resolve().parent

    core = (lib / "libtorch_cpu.so").stat()
    sources = [path.read_text() for path in sorted(HERE.iterdir()) if path.suffix in (".cpp", ".h")]
    key = hashlib.sha256(repr([str(lib), core.st_size, core.st_mtime, sources, HEADERS]).encode()).hexdigest()
    folder = server.cache_folder() / "pytorch" / f"{release}-{key[:12]}"
    try:
        if not (folder / LIBRARY).exists():
            folder.mkdir(parents=True, exist_ok=True)
            with open(folder / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not (folder / LIBRARY).exists():
                    _compile(folder, include, lib, release)
        if (dependencies := package / "lib/libtorch_global_deps.so").exists():
            ctypes.CDLL(str(dependencies), ctypes.RTLD_GLOBAL)
        device = ctypes.CDLL(str(folder / LIBRARY))
    except OSError as error:
        raise Unsupported(f"the device cannot be built or loaded: {error}") from None
    for variable, paths in [("LIBRARY_PATH", [folder]), ("CPATH", [folder / "include", *toolkit.include_folders()])]:
        os.environ[variable] = os.pathsep.join(filter(None, [os.environ.get(variable), *map(str, paths)]))
    return device
