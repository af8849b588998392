"""What a trial found."""

from dataclasses import dataclass
from typing import Literal

import click

from cornbot.core.logs import printable

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red", "skip": "bright_black"}


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Literal["ok", "warn", "FAIL", "skip"]
    subject: str
    text: str
    """For a warning or a failure, the cause and then the fix."""

    @property
    def failed(self) -> bool:
        return self.verdict == "FAIL"

    def show(self) -> None:
        verdict = click.style(f"{self.verdict:<4}", fg=_COLOURS[self.verdict], bold=self.failed)
        click.echo(f"{verdict}  {self.subject:<16} {printable(self.text)}")
