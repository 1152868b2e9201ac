"""Calls a user's reference function, and answers the questions of `reference.rs` about it.

The Python package loads this text as a module, and `lanescope run --reference` runs it in a process of its own.
"""

import importlib.util
import inspect
import json
import os
import runpy
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any

# The types, by their names in launch files and in PyTorch. NumPy lacks the narrow ones.
NARROW_TYPES = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "ue8m0": "float8_e8m0fnu"}
TYPES = {
    **{"ue4m3": "float8_e4m3fn", "e2m1x2": "uint8", "e2m3": "uint8", "e3m2": "uint8"},
    **NARROW_TYPES,
    **{f"f{bits}": f"float{bits}" for bits in [16, 32, 64]},
    **{f"{sign or 'i'}{bits}": f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]},
}
NAMES = {**{long: short for short, long in TYPES.items()}, "bool": "u8"}
# How many results of a function's operations are kept: tensors, and their elements in all.
MAX_INTERMEDIATES = 4096
MAX_INTERMEDIATE_ELEMENTS = 1 << 26
# The most derivatives by one input, and the most values of one operation, that an answer lists.
MAX_DERIVATIVES = 1 << 20
MAX_VALUES = 1 << 14


class Refusal(Exception):
    """What is wrong with the function or with its result."""


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_array(value: Any) -> bool:
    return is_tensor(value) or "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


def type_name(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.")


def widened(bits: Any, dtype: str) -> Any:
    """The float32 values of a type that NumPy lacks."""
    import numpy as np

    if dtype == "bf16":
        return (bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if dtype == "ue8m0":
        return np.where(bits == 0xFF, np.nan, np.exp2(bits - 127.0)).astype(np.float32)
    codes = bits.astype(np.uint16)
    if dtype == "e5m2":
        return (codes << 8).view(np.float16).astype(np.float32)
    halves = ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(np.float16)
    return np.where(codes & 0x7F == 0x7F, np.float32("nan"), halves.astype(np.float32) * 256)


class Buffer:
    """The bytes of an input before the launch. Each call of the function gets a copy that it may change."""

    def __init__(self, dtype: str, shape: list[int], read: Callable[[], Any]) -> None:
        self.dtype, self.shape, self.read = dtype, shape, read

    @staticmethod
    def in_file(dtype: str, shape: list[int], path: str) -> "Buffer":
        import numpy as np

        return Buffer(
            TYPES[dtype], shape, lambda: np.zeros(0, np.uint8) if 0 in shape else np.asarray(np.memmap(path, mode="c"))
        )

    @staticmethod
    def of(array: Any) -> "Buffer":
        is_raw = type_name(array).startswith(("float4", "float6"))
        return Buffer("uint8" if is_raw else type_name(array), list(array.shape), raw_bytes(array).copy().copy)

    def fresh(self, as_tensor: bool) -> Any:
        if as_tensor:
            import torch

            dtype = getattr(torch, self.dtype)
            return (
                torch.from_numpy(self.read()).view(dtype).reshape(self.shape)
                if 0 not in self.shape
                else torch.empty(self.shape, dtype=dtype)
            )
        is_narrow = self.dtype in NARROW_TYPES.values()
        return (widened(self.read(), NAMES[self.dtype]) if is_narrow else self.read().view(self.dtype)).reshape(
            self.shape
        )


def raw_bytes(array: Any) -> Any:
    import numpy as np

    if is_tensor(array):
        flat = array.detach().cpu().resolve_neg().reshape(-1)
        flat = flat if flat.stride() == (1,) else flat.new_empty(flat.shape).copy_(flat)
        return flat.view(sys.modules["torch"].uint8).numpy()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def disturbed(array: Any, mask: Any, sign: int) -> Any:
    """The array with other values where the mask holds. Floats move far up or far down, and integers get other bits."""
    import numpy as np

    if "float" not in type_name(array):
        flips = 1 if type_name(array) == "bool" else 0xFF if sign > 0 else 0x55
        raw_bytes(array).reshape(mask.size, -1)[mask.reshape(-1)] ^= flips
        return array
    values = array.double().numpy() if is_tensor(array) else array.astype(np.float64)
    steps = sign * np.random.default_rng(0).uniform(2, 4, np.count_nonzero(mask)) * (np.abs(values[mask]) + 1)
    limit = 240 if "float8" in type_name(array) else 6e4 if type_name(array) == "float16" else 1e30
    values[mask] = np.clip(np.nan_to_num(values[mask] + steps), -limit, limit)
    return sys.modules["torch"].from_numpy(values).to(array.dtype) if is_tensor(array) else values.astype(array.dtype)


class Trace:
    """One call of a PyTorch function, with its graph for autograd and the results of its operations."""

    def __init__(self, call: Callable[[dict[str, Any]], Mapping[str, Any]], arguments: dict[str, Any]) -> None:
        import torch

        self.steps: list[tuple[str, Any]] = []
        steps, room = self.steps, MAX_INTERMEDIATE_ELEMENTS

        class Recording(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
                nonlocal room
                result = function(*args, **(keywords or {}))
                is_new = is_tensor(result) and result.grad_fn is not None and result._base is None
                if is_new and result.numel() <= room and len(steps) < MAX_INTERMEDIATES:
                    room -= result.numel()
                    frames = (
                        it
                        for it in traceback.walk_stack(sys._getframe(1))
                        if not it[0].f_globals.get("__name__", "").startswith("torch")
                    )
                    frame, line = next(frames)
                    steps.append(
                        (
                            f"`{function.__name__.strip('_')}` at {os.path.basename(frame.f_code.co_filename)}:{line}",
                            result,
                        )
                    )
                return result

        is_smooth = {
            name: is_tensor(it) and it.is_floating_point() and it.element_size() > 1 for name, it in arguments.items()
        }
        with torch.enable_grad():
            self.inputs = {name: it.requires_grad_() for name, it in arguments.items() if is_smooth[name]}
            copies = {name: it.clone() for name, it in self.inputs.items()}
            # The function's first call has shown its warnings. Those of this call come from the recording.
            with warnings.catch_warnings(), Recording():
                warnings.simplefilter("ignore")
                self.outputs = call({**arguments, **copies})

    def derive(self, output: str, index: int) -> dict[str, Any]:
        import torch

        tensors = [*self.inputs.values(), *(tensor for _, tensor in self.steps)]
        with torch.enable_grad():
            gradients = torch.autograd.grad(
                self.outputs[output].reshape(-1)[index], tensors, retain_graph=True, allow_unused=True
            )
        answer: dict[str, Any] = {"gradients": [], "intermediates": []}
        squares = 0.0
        for position, (tensor, gradient) in enumerate(zip(tensors, gradients, strict=True)):
            if gradient is None:
                continue
            indices = gradient.reshape(-1).nonzero()[:, 0]
            weights = gradient.reshape(-1)[indices].double()
            if position < len(self.inputs):
                if len(indices) <= MAX_DERIVATIVES and weights.isfinite().all():
                    answer["gradients"].append([list(self.inputs)[position], indices.tolist(), weights.tolist()])
                continue
            values, precision = tensor.detach().reshape(-1)[indices].double(), torch.finfo(tensor.dtype).eps
            if tensor.element_size() < 4:
                squares += float((weights * values * precision / 2).nan_to_num(0, 0, 0).square().sum())
            if 0 < len(values) <= MAX_VALUES and values.isfinite().all():
                answer["intermediates"].append([self.steps[position - len(self.inputs)][0], values.tolist(), precision])
        return {**answer, "rounding": squares**0.5}


class Reference:
    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        self.function, self.given = function, arguments
        self.arguments: dict[str, Any] = {}
        self.takes_tensors = True
        self.results: Mapping[str, Any] = {}
        self.trace: Trace | None = None
        self.is_differentiable = True
        # What the function has raised, so that the caller can show its traceback.
        self.error: Exception | None = None

    def answer(self, question: str) -> str:
        name, *arguments = json.loads(question)
        try:
            return json.dumps({"Ok": getattr(self, name)(*arguments)}, allow_nan=False)
        except Refusal as refusal:
            return json.dumps({"Err": str(refusal)})
        except Exception as error:
            self.error = error
            frames = [
                it
                for it in traceback.extract_tb(error.__traceback__)
                if it.filename == getattr(getattr(self.function, "__code__", None), "co_filename", None)
            ]
            place = f" at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
            return json.dumps({"Err": f"the reference raises {type(error).__name__}{place}: {error}"})

    def fresh_arguments(self) -> dict[str, Any]:
        return {
            name: it.fresh(self.takes_tensors) if isinstance(it, Buffer) else it for name, it in self.arguments.items()
        }

    def call(self, arguments: dict[str, Any]) -> Mapping[str, Any]:
        results = self.function(**arguments)
        if not isinstance(results, Mapping) or not results:
            what = "an empty dictionary" if isinstance(results, Mapping) else f"a {type(results).__name__}"
            raise Refusal(f'the reference returns {what}: expected the outputs by their names, as in {{"C": A @ B}}')
        return results

    def prefers_tensors(self) -> bool:
        """A function gets what the launch was given. A launch file's buffers are tensors, unless it has only NumPy."""
        if arrays := [it for it in self.given.values() if is_array(it)]:
            return any(map(is_tensor, arrays))
        modules = {
            it.__name__.partition(".")[0]
            for it in getattr(self.function, "__globals__", {}).values()
            if inspect.ismodule(it)
        }
        return "torch" in modules or "numpy" not in modules

    def evaluate(self, folder: str, files: list[list[Any]]) -> list[dict[str, Any]]:
        if not importlib.util.find_spec("numpy"):
            raise Refusal(f"a reference needs NumPy, which {sys.executable} lacks")
        import numpy as np

        everything = {**self.given, **{name: Buffer.in_file(*rest) for name, *rest in files}}
        parameters = inspect.signature(self.function).parameters.values()
        takes_all = any(it.kind == it.VAR_KEYWORD for it in parameters)
        named = {it.name for it in parameters}
        for it in parameters:
            if (
                it.name not in everything
                and it.default is it.empty
                and it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)
            ):
                raise Refusal(f"the reference takes `{it.name}`, and the launch has only {', '.join(everything)}")
        self.arguments = {
            name: Buffer.of(it) if is_array(it) else it for name, it in everything.items() if takes_all or name in named
        }

        has_torch = "torch" in sys.modules or importlib.util.find_spec("torch") is not None
        self.takes_tensors = has_torch and self.prefers_tensors()
        try:
            self.results = self.call(self.fresh_arguments())
        except (AttributeError, TypeError) as error:
            # These are what a function raises that is written for the other library.
            if not has_torch:
                raise
            self.takes_tensors = not self.takes_tensors
            try:
                self.results = self.call(self.fresh_arguments())
            except Exception:
                raise error from None

        self.results = {name: it if is_array(it) else np.asarray(it) for name, it in self.results.items()}
        outputs = []
        for position, (name, array) in enumerate(self.results.items()):
            if type_name(array) not in NAMES:
                raise Refusal(f"the reference returns `{name}` of the type {type_name(array)}: expected numbers")
            path = os.path.join(folder, f"output-{position}")
            raw_bytes(array).tofile(path)
            outputs.append(
                {"name": str(name), "dtype": NAMES[type_name(array)], "shape": list(array.shape), "path": path}
            )
        return outputs

    def derive(self, output: str, index: int) -> dict[str, Any]:
        if self.trace is None and self.takes_tensors and self.is_differentiable:
            self.is_differentiable = False
            self.trace = Trace(self.call, self.fresh_arguments())
        if self.trace is None:
            raise Refusal("the reference has no gradient")
        return self.trace.derive(output, index)

    def depends_on(
        self, output: str, index: int, name: str, ranges: list[list[int]] | None, indices: list[int]
    ) -> bool:
        """Changes the elements with those indices, or all others in the ranges, first upwards and then downwards."""
        import numpy as np

        if name not in self.arguments:
            return False
        mask = np.zeros(self.arguments[name].shape, bool)
        if ranges is not None:
            mask[tuple(slice(*ends) for ends in ranges)] = True
        mask.reshape(-1)[indices] = ranges is None
        before = float(self.results[output].reshape(-1)[index])
        for sign in [1, -1] if mask.any() else []:
            arguments = self.fresh_arguments()
            with np.errstate(all="ignore"):
                after = self.call({**arguments, name: disturbed(arguments[name], mask, sign)})[output]
            if not np.isclose(float(after.reshape(-1)[index]), before, rtol=1e-6, atol=0, equal_nan=True):
                return True
        return False


def serve(path: str, name: str) -> None:
    """Answers the questions on standard input. What the function prints goes to standard error."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.path[0] = os.path.dirname(os.path.abspath(path))
    try:
        function = runpy.run_path(path).get(name)
        failure = None if callable(function) else f"`{path}` has no function `{name}`"
    except Exception as error:
        function, failure = None, f"`{path}` raises {type(error).__name__}: {error}"
    reference = Reference(function or dict, {})
    for question in sys.stdin:
        print(json.dumps({"Err": failure}) if failure else reference.answer(question), file=answers, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
