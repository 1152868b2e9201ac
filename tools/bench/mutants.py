"""Plants slips in right kernels, and counts how many the `fragments` check finds.

    mutants.py LAUNCH.toml... [--program PATH] [--each N] [--seed N]

A mutant has one PTX instruction changed. Only those count whose outputs differ from the original's; an alarm on one
with the very same outputs is listed, since it would be a false one.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
Edit = Callable[[str, random.Random], str]


def exchange(group: int) -> Edit:
    """Exchanges two registers within that pair of braces."""

    def edit(line: str, rng: random.Random) -> str:
        found = list(re.finditer(r"\{([^{}]*%[^{}]*)\}", line))[group : group + 1]
        names = [name.strip() for name in found[0][1].split(",")] if found else []
        if len(names) < 2:
            return line
        i, j = rng.sample(range(len(names)), 2)
        names[i], names[j] = names[j], names[i]
        return line[: found[0].start(1)] + ", ".join(names) + line[found[0].end(1) :]

    return edit


def toggle_trans(line: str, _: random.Random) -> str:
    return line.replace(".trans", "") if ".trans" in line else line.replace(".shared", ".trans.shared")


def move_address(line: str, rng: random.Random) -> str:
    by = rng.choice([16, 32, 128, 1024])
    return re.sub(
        r"\[\s*(%\w+)\s*(?:\+\s*(-?\d+))?\s*\]", lambda at: f"[{at[1]}+{int(at[2] or 0) + by}]", line, count=1
    )


MUTATIONS: dict[str, tuple[str, Edit]] = {
    "registers of A exchanged": (r"\bmma\.sync", exchange(1)),
    "registers of B exchanged": (r"\bmma\.sync", exchange(2)),
    "registers of D exchanged": (r"\bmma\.sync", exchange(0)),
    "registers of an ldmatrix exchanged": ("ldmatrix", exchange(0)),
    ".trans added or removed": ("ldmatrix", toggle_trans),
    "address of an ldmatrix moved": ("ldmatrix", move_address),
}


def run(program: Path, launch: Path) -> tuple[bytes, set[str]]:
    """The buffers, and the kinds of errors."""
    out = launch.with_name("out.safetensors")
    report = launch.with_name("report.json")
    done = subprocess.run([program, "run", launch, "--out", out, "--json", report], capture_output=True, check=False)
    if done.returncode > 1:
        raise SystemExit(done.stderr.decode())
    return out.read_bytes(), {
        finding["kind"] for finding in json.loads(report.read_text())["findings"] if finding["severity"] == "error"
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("launches", nargs="+", type=Path)
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/lanescope")
    parser.add_argument("--each", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = random.Random(options.seed)
    counts = Counter[tuple[str, str]]()
    for original in options.launches:
        with tempfile.TemporaryDirectory() as scratch:
            launch = shutil.copytree(original.parent, Path(scratch, "case")) / original.name
            for data in original.parent.parent.glob("*.safetensors"):
                shutil.copy(data, scratch)
            ptx = launch.with_name("kernel.ptx")
            lines = ptx.read_text().split("\n")
            right, _ = run(options.program, launch)
            for mutation, (pattern, edit) in MUTATIONS.items():
                places = [number for number, line in enumerate(lines) if re.search(pattern, line) and ";" in line]
                for number in rng.sample(places, min(options.each, len(places))):
                    ptx.write_text("\n".join([*lines[:number], edit(lines[number], rng), *lines[number + 1 :]]))
                    buffers, kinds = run(options.program, launch)
                    verdict = "found" if "wrong-fragment" in kinds else "other error" if kinds else "missed"
                    if buffers != right:
                        counts[mutation, verdict] += 1
                    if verdict == ("found" if buffers == right else "missed"):
                        what = "false alarm" if buffers == right else "missed"
                        print(f"{what}: {original.parent.name}:{number + 1}, {mutation}")
    print(f"{'':36}  found  other error  missed")
    for mutation in MUTATIONS:
        found, other, missed = (counts[mutation, verdict] for verdict in ["found", "other error", "missed"])
        print(f"{mutation:36} {found:6} {other:12} {missed:7}")


if __name__ == "__main__":
    main()
