"""Asks `ptxas` which architectures lack each form of instruction in some PTX files.

    availability.py FOLDER... > tests/data/hardware/availability.txt

Each line of the result has some architectures, a colon, and the forms that just those lack.
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

TARGETS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120a"]
STATEMENT = re.compile(r"\s*\{?\s*(?:@!?%?\w+\s+)?([a-z][a-z0-9]*(?:\.[\w:]+)*)[\s;]")
# An error at the end of the file stops `ptxas` before it generates code.
STOP = "\n.entry stop() { mov.b32 undeclared, 0; }\n"


def refused_lines(text: str, target: str) -> set[int]:
    text = re.sub(r"\.target\s+\w+", f".target {target}", re.sub(r"\.version\s+[\d.]+", ".version 9.0", text))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(text + STOP)
        words = ["ptxas", f"-arch={target}", "kernel.ptx"]
        errors = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False).stderr
    assert "undeclared" in errors, errors
    # Special registers are no part of a form.
    return {
        int(line)
        for line, why in re.findall(r"line (\d+); error\s*: (.*)", errors)
        if "target" in why and "%" not in why
    }


def main(folders: list[str]) -> None:
    lacking: dict[str, set[str]] = {}
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*.ptx")):
        text = path.read_text()
        lines = enumerate(text.split("\n"), 1)
        forms = {
            number: match[1] for number, line in lines if line.count(";") <= 1 and (match := STATEMENT.match(line))
        }
        if ".target" not in text or set(forms.values()) <= set(lacking):
            continue
        refused = {target: refused_lines(text, target) for target in TARGETS}
        for number, form in forms.items():
            targets = {target for target in TARGETS if number in refused[target]}
            lacking[form] = lacking.get(form, targets) & targets
    groups = defaultdict(list)
    for form, targets in sorted(lacking.items()):
        groups[" ".join(target.rstrip("a") for target in TARGETS if target in targets), form.split(".")[0]].append(form)
    print("# Written by tests/generate/availability.py, from ptxas 13.0.")
    for (names, _), members in sorted(groups.items()):
        print(f"{names}: {' '.join(members)}")


if __name__ == "__main__":
    main(sys.argv[1:])
