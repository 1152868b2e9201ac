"""Each entry of `lanescope explain` has a kernel with that finding, and a fix that leaves none."""

import json
import re
import subprocess

import pytest

from examples import patched

KINDS = [line.split()[0] for line in subprocess.check_output(["lanescope", "explain"], text=True).splitlines()]


def launch_file(source):
    """The launch file and the flags that the first line of a kernel asks for."""
    grid, block, shapes, flags = re.match(r"// <<<(\d+), (.*)>>> with (.*\])(?: and (.*))?", source).groups("")
    buffers = re.findall(r"(\w+)(\[.*?\])", shapes)
    text = f'source = "kernel.cu"\ngrid = {grid}\nblock = [{block.removeprefix("dim3").strip("()")}]\n'
    text += f"args = {[name for name, _ in buffers]}\n[buffers]\n"
    for name, shape in buffers:
        const, dtype = re.search(rf"(const )?(\w+)\* {name}\b", source).groups()
        fill = ', fill = "normal"' if const else ""
        text += f'{name} = {{ dtype = "{dtype}", shape = {shape}{fill} }}\n'
    return text, flags.split()


def found(folder, source):
    text, flags = launch_file(source)
    (folder / "kernel.cu").write_text(source)
    (folder / "launch.toml").write_text(text)
    command = ["lanescope", "run", "launch.toml", "--json", "-", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if "launch_bounds" in done.stderr or "maxntid" in done.stderr:
        return {"invalid-launch"}
    assert done.returncode < 2, done.stderr
    return {finding["kind"] for finding in json.loads(done.stdout)["findings"]}


@pytest.mark.parametrize("kind", KINDS)
def test_the_example_has_the_finding_and_its_fix_has_none(kind, tmp_path, toolkit):
    entry = subprocess.check_output(["lanescope", "explain", kind], text=True)
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", entry, re.DOTALL))
    (tmp_path / "reference.py").write_text(blocks.get("python", ""))
    assert found(tmp_path, blocks["cuda"]) == {kind}
    assert found(tmp_path, patched(blocks["cuda"], blocks["diff"])) == set()
