"""CuTe DSL compiles to cubins within the process, and has a runtime linked in. These hooks are on private methods."""

from __future__ import annotations

import ctypes
import os
import tempfile
from pathlib import Path
from typing import Any

from . import server
from .server import Method, around

# The library with the functions by which the generated code calls CUDA.
LIBRARY = str(server.FOLDER / "liblanescope_cute_dsl.so")


def configure(spec: object) -> None:
    # Code for TVM FFI, and exported code, look for the library's functions in the whole process.
    ctypes.CDLL(LIBRARY, ctypes.RTLD_GLOBAL)
    os.environ.setdefault("CUTE_DSL_LINEINFO", "1")
    # A function from that cache would come without its PTX.
    os.environ["CUTE_DSL_DISABLE_FILE_CACHING"] = "1"


def adapt(module: Any) -> None:
    try:
        _adapt(module.BaseDSL)
    except (AttributeError, ImportError) as error:
        server.refuse(
            f"this release of CuTe DSL lacks what lanescope's hooks need ({error}); 4.9 has it. With another, compile "
            "with `CUTE_DSL_KEEP=ptx` and pass that PTX to `lanescope.launch`"
        )


def _adapt(dsl: Any) -> None:
    from cutlass.base_dsl.compiler import CompileOptions, DumpDir, KeepCUBIN, KeepPTX

    folder = tempfile.mkdtemp(dir=server.FOLDER)

    @around(CompileOptions, "apply_envar_settings")
    def keep_files(original: Method, options: Any, variables: Any, /, *args: Any, **keywords: Any) -> Any:
        kept = [options.options[KeepPTX], options.options[KeepCUBIN]]
        if not (variables.keep_tokens or options.options[DumpDir].value or any(option.value for option in kept)):
            options.options[DumpDir].value = folder
        for option in kept:
            option.value = True
        return original(options, variables, *args, **keywords)

    @around(dsl, "_compile_or_jit_module")
    def keep_ptx(original: Method, self: Any, /, *args: Any, **keywords: Any) -> Any:
        result = original(self, *args, **keywords)
        paths = [self.compile_options.full_cubin_path, self.compile_options.full_ptx_path]
        server.support.lanescopeKeepPtxFile(*(os.fsencode(Path(path or "").absolute()) for path in paths))
        return result

    @around(dsl, "get_shared_libs")
    def put_ours_first(original: Method, /, *args: Any, **keywords: Any) -> list[str]:
        return [LIBRARY, *original(*args, **keywords)]
