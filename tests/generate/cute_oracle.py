"""Asks CuTe for the value of calculator expressions, by translating them to C++ and compiling that."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

BATCH = 100
COMPILER = ["clang++", "-std=c++17", "-w", "-ftemplate-backtrace-limit=2", "-ferror-limit=0", "-fno-caret-diagnostics"]
HEADER = """
#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cute/tensor.hpp>
#include <cutlass/detail/sm100_blockscaled_layout.hpp>
using namespace cute;
using u8 = uint8_t; using f16 = half_t; using f32 = float; using u32 = uint32_t;
using u64 = uint64_t; using u128 = uint128_t;
// The tiled operations take tensors. Given a layout, the calculator answers with a layout.
template <class L, class F> auto on(L l, F f) {
    if constexpr (is_tensor<L>::value) return f(l);
    else return f(make_tensor(counting_iterator<int>{0}, l)).layout();
}
template <GMMA::Major major> GMMA::smem_desc<major> descriptor_for();
template <UMMA::Major major> UMMA::smem_desc<major> descriptor_for();
// The first descriptor of a tile that is read `rows` at a time, and what CuTe adds to it for each step along k.
template <auto major, int rows, class T, class L> const char* described(L l) {
    auto atom = Shape<Int<rows>, Int<256 / sizeof_bits_v<T>>>{};
    auto atoms = tiled_divide(make_tensor(make_smem_ptr<T>(nullptr), l), atom);
    auto descriptors = make_tensor<decltype(descriptor_for<major>())>(atoms);
    printf("0x%016llx", (unsigned long long)descriptors(0).desc_);
    for (int k = 0; k < size<2>(descriptors); k++) printf(" %d", int(descriptors.layout()(0, 0, k)));
    return "";
}
"""
# The calls that C++ spells otherwise, by a pattern for the name.
SPELLINGS = {
    "crd2idx": "{0}({1})",
    "slice": "slice({1}, {0})",
    "group": "group<{1}, {2}>({0})",
    "(up|down)cast": "{name}<{1}>({0})",
    "make_tensor": "make_tensor(counting_iterator<int>{{0}}, {0})",
    "Copy_Atom": "Copy_Atom<decltype({0}), decltype({1})>{{}}",
    "local_partition": "local_partition({0}, {1}, int({2}))",
    "get_layout._TV": "{0}.{name}()",
    "partition_.*": "on({1}, [](auto t) {{ return {0}.get_slice(int({2})).{name}(t); }})",
    "retile_.": "on({1}, [](auto t) {{ return {0}.get_slice(0).{name}(t); }})",
}


def translate(tokens: list[str]) -> str:
    """Takes one expression from the end of `tokens`, which are reversed."""
    token = tokens.pop()
    if token.startswith("Sw<"):
        _ = tokens.pop()
        offset = translate(tokens)
        _ = tokens.pop()
        inner = translate(tokens)
        return f"composition(Swizzle{token[2:]}{{}}, {offset}, {inner})"
    if token in "(<":
        value = f"make_tuple({', '.join(arguments(tokens))})"
    elif re.fullmatch(r"-?\d+", token):
        value = f"Int<{token}>{{}}"
    elif tokens[-1:] == ["("]:
        tokens.pop()
        given = arguments(tokens)
        form = next((form for name, form in SPELLINGS.items() if re.fullmatch(name, token)), "{name}({all})")
        return form.format(*given, name=token, all=", ".join(given))
    else:
        return token if token == "_" else token + "{}"
    if tokens[-1:] == [":"]:
        tokens.pop()
        return f"make_layout({value}, {translate(tokens)})"
    return value


def arguments(tokens: list[str]) -> list[str]:
    items = [translate(tokens)]
    while tokens.pop() == ",":
        items.append(translate(tokens))
    return items


def to_cpp(expression: str) -> str:
    return translate(re.findall(r"\w+<[^>]*>|-?\w+|\S", expression)[::-1])


def normalized(printed: str) -> str:
    """What CuTe has printed, without the marks of static values and the host's complaints."""
    printed = re.sub(r"M_\d+\|\(\d+&\d+\)=|_(?=-?\d)", "", printed)
    # On the host, CuTe takes every address in shared memory as 0, and says so.
    return re.sub(r"ERROR: cast_smem_ptr_to_uint.*\n", "", printed).replace("((nil))", "(0x0)")


def compile_batch(
    expressions: list[str], spell: Callable[[str], str], folder: Path, compiler: list[str]
) -> dict[str, str]:
    """The answers of the expressions that compile. A template fails only once in a file, so this takes rounds."""
    source = folder / "batch.cpp"
    program = folder / "batch"
    while True:
        lines = [
            f'void line{i}() {{ print({spell(expression)}); print("\\n"); }}'
            for i, expression in enumerate(expressions)
        ]
        calls = "".join(f"line{i}();" for i in range(len(lines)))
        source.write_text("\n".join([*lines, f"int main() {{ {calls} }}"]))
        command = [*compiler, "-include-pch", str(folder / "header.pch"), str(source), "-o", str(program)]
        built = subprocess.run(command, capture_output=True, text=True)
        if built.returncode == 0:
            printed = subprocess.run(program, check=True, capture_output=True, text=True).stdout
            return dict(zip(expressions, normalized(printed).splitlines(), strict=True))
        failed = {
            int(line) for line in re.findall(r"batch\.cpp:(\d+):\d+: +(?:error|note: (?:in|while))", built.stderr)
        }
        if not failed:
            raise RuntimeError(built.stderr)
        expressions = [expression for line, expression in enumerate(expressions, 1) if line not in failed]


def answers(
    expressions: list[str], includes: list[str], spell: Callable[[str], str] = to_cpp
) -> Iterator[tuple[str, str | None]]:
    """Each expression with what CuTe prints for it, or with None where it does not compile."""
    compiler = [*COMPILER, *(f"-I{folder}" for folder in includes)]
    with tempfile.TemporaryDirectory() as scratch:
        header = Path(scratch) / "header.h"
        header.write_text(HEADER)
        subprocess.run([*compiler, "-x", "c++-header", str(header), "-o", str(header.with_suffix(".pch"))], check=True)
        for start in range(0, len(expressions), BATCH):
            batch = expressions[start : start + BATCH]
            found = compile_batch(batch, spell, Path(scratch), compiler)
            yield from ((expression, found.get(expression)) for expression in batch)
