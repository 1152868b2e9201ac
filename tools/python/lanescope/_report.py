"""What a run found."""

import html
import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ._native import Error

# A report or an account, as JSON and as text.
Outcome = tuple[str, str]


@dataclass(frozen=True)
class Location:
    """A PTX line, and one of the source lines that it comes from."""

    ptx_line: int
    file: str | None
    line: int | None
    inlined: bool
    label: str | None


@dataclass(frozen=True)
class Finding:
    """One cause, however often it struck."""

    kind: str
    severity: Literal["waived", "warning", "error"]
    message: str
    count: int
    locations: tuple[Location, ...]
    notes: tuple[str, ...]
    help: str | None
    # The facts as data, as the JSON report has them.
    detail: dict[str, Any] = field(hash=False)

    @property
    def location(self) -> Location | None:
        """The guilty line of the kernel itself, not of a library that was inlined there."""
        return next((location for location in self.locations if location.label or not location.inlined), None)


def _finding(given: dict[str, Any]) -> Finding:
    locations = (Location(**{key.name: at.get(key.name) for key in fields(Location)}) for at in given["locations"])
    values = {key.name: given[key.name] for key in fields(Finding)}
    values.update(locations=tuple(locations), notes=tuple(given["notes"]))
    return Finding(**values)


class Account(str):
    """Why an element has its value, as text. `data` has the same as `inspect --why` writes to JSON."""

    data: dict[str, Any]

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class Report:
    """The report of one launch. `data` is the JSON report, and `text` is what the command prints."""

    data: dict[str, Any]
    text: str
    # Runs the launch again for an element.
    _explain: Callable[[str], Outcome] | None = field(default=None, compare=False)

    @property
    def kernel(self) -> str:
        return str(self.data["kernel"])

    @property
    def findings(self) -> list[Finding]:
        return [_finding(finding) for finding in self.data["findings"]]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return not self.errors

    @property
    def unchecked(self) -> list[str]:
        """What the run has not judged."""
        return [gap["message"] for gap in self.data["unchecked"]]

    @property
    def configuration(self) -> str | None:
        """The settings that an autotuner tried or chose."""
        return self.data.get("configuration")

    @property
    def cycles(self) -> int | None:
        """The estimated cycles, if the launch ran with `timing=True`."""
        return int(self.data["timing"]["cycles"]) if "timing" in self.data else None

    def why(self, element: str, *coordinates: int | tuple[int, ...]) -> Account:
        """An element's computation backwards, as in `why("O[3, 17]")` or `why("O", 3, 17)`. It runs again."""
        if self._explain is None:
            raise Error("a report that has been pickled cannot run its launch again")
        flat = [int(it) for part in coordinates for it in (part if isinstance(part, tuple | list) else [part])]
        data, text = self._explain(f"{element}{flat}" if coordinates else element)
        account = Account(text.rstrip("\n"))
        account.data = json.loads(data)
        return account

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (self.data, self.text)

    def __str__(self) -> str:
        return self.text.rstrip("\n")

    def __repr__(self) -> str:
        return f"<Report {str(self).splitlines()[-1]}>"

    def _repr_html_(self) -> str:
        *body, summary = str(self).splitlines()
        details = html.escape("\n".join(body))
        opening = "<details>" if self.ok and not self.findings else "<details open>"
        return f"{opening}<summary><b>{html.escape(summary)}</b></summary><pre>{details}</pre></details>"


def report_of(outcome: Outcome, explain: Callable[[str], Outcome]) -> Report:
    return Report(json.loads(outcome[0]), outcome[1], explain)
