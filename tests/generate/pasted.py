"""Rewrites the answers in the `check:` comments of a pasted source with what CuTe itself prints.

    pasted.py traits.cpp|kernel.cpp|blackwell.cpp --include FOLDER...
    pasted.py dsl.txt

The files are those of `layout/tests/data/pasted`. C++ needs clang++ and the headers of CUTLASS and of CUDA, and
`dsl.txt` needs the CuTe DSL. Neither needs a GPU.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from cute_oracle import normalized

CHECK = re.compile(r"(check: (.*) -> ?).*")


def cpp_program(source: str, questions: list[str]) -> str:
    """A header stands before `main`, and the body of a kernel within it."""
    header, body = (source, "") if "#pragma once" in source else ("#include <cute/tensor.hpp>", source)
    prints = "".join(f'print({question}); print("\\n");\n' for question in questions)
    return f"{header}\nusing namespace cute;\nint main() {{\n{body}\n{prints}}}\n"


def dsl_program(source: str, questions: list[str]) -> str:
    """The DSL has layouts only while it traces a function."""
    body = textwrap.indent(source + "".join(f"print({question})\n" for question in questions), "    ")
    return (
        f"import cutlass.cute as cute\ndef body():\n{body}\n@cute.jit\ndef trace():\n    body()\ncute.compile(trace)\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--include", nargs="+", default=[])
    options = parser.parse_args()

    source = options.file.read_text()
    questions = [match[2] for match in CHECK.finditer(source)]
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch) / "program"
        if options.file.suffix == ".cpp":
            compiler = ["clang++", "-std=c++17", "-w", *(f"-I{folder}" for folder in options.include)]
            text = cpp_program(source, questions)
            subprocess.run([*compiler, "-x", "c++", "-", "-o", program], input=text, text=True, check=True)
            command = [str(program)]
        else:
            program.write_text(dsl_program(source, questions))
            command = [sys.executable, str(program)]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    answers = iter(normalized(printed).replace(", ", ",").replace("S<", "Sw<").splitlines())
    options.file.write_text(CHECK.sub(lambda match: f"{match[1].rstrip()} {next(answers)}", source))


if __name__ == "__main__":
    main()
