"""Follows each tutorial: writes its files, applies its changes, and compares what each command prints."""

import re
import subprocess
from pathlib import Path

import pytest

from examples import patched

TUTORIALS = sorted((Path(__file__).parents[3] / "docs/tutorials").glob("*.md"))


def check_commands(folder, transcript):
    """A line with `…` alone stands for any lines, and one within a line for any text."""
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcript, re.MULTILINE):
        printed = subprocess.run(
            command, shell=True, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        ).stdout
        pattern = re.escape(expected).replace("…\\\n", "(?:.*\\n)*?").replace("…", ".*")
        assert re.fullmatch(pattern, printed.replace(f"{folder}/", "").rstrip("\n") + "\n"), printed


@pytest.mark.parametrize("tutorial", TUTORIALS, ids=lambda path: path.stem)
def test_a_tutorial_goes_as_it_says(tutorial, tmp_path, toolkit):
    blocks = re.findall(r"^```(\w+)(?: (\S+))?\n(.*?)^```", tutorial.read_text(), re.DOTALL | re.MULTILINE)
    assert [language for language, _, _ in blocks].count("console") >= 2
    for language, name, text in blocks:
        if language == "console":
            check_commands(tmp_path, text)
        elif name:
            file = tmp_path / name
            file.write_text(patched(file.read_text(), text) if language == "diff" else text)
