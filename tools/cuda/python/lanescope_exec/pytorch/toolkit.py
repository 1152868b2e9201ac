"""The CUDA toolkit that builds extensions, if the machine has one. It is looked for where PyTorch does."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path


def _nvcc() -> str | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    folders = [*(f"{home}/bin" for home in homes if home), os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def release() -> str:
    """PyTorch insists that it was built with the toolkit's release."""
    nvcc = _nvcc()
    text = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout if nvcc else ""
    found = re.search(r"release (\d+\.\d+)", text)
    return found[1] if found else "13.0"


def include_folders() -> list[Path]:
    """conda's PyTorch does not give these to the C++ compiler."""
    nvcc = _nvcc()
    return [header.parent for header in Path(nvcc).parent.parent.glob("targets/*/include/cuda.h")] if nvcc else []
