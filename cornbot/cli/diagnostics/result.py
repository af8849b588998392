"""The result of one check, and how it is printed."""

from dataclasses import dataclass
from typing import Literal

import click

from cornbot.core.printable_text import printable

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red", "skip": "bright_black"}


@dataclass(frozen=True, slots=True)
class CheckResult:
    """One line of `cornbot doctor`. Only a "FAIL" makes it exit with 1."""

    status: Literal["ok", "warn", "FAIL", "skip"]
    subject: str
    text: str
    """For a warning or a failure, the cause and then the fix."""

    @property
    def failed(self) -> bool:
        return self.status == "FAIL"

    def show(self) -> None:
        status = click.style(f"{self.status:<4}", fg=_COLOURS[self.status], bold=self.failed)
        click.echo(f"{status}  {self.subject:<16} {printable(self.text)}")
