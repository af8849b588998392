"""Mask secrets in the output and errors of a workspace's programs and servers."""

import re
from collections.abc import Iterable


def masked(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= 6:
            text = text.replace(secret, "***")
    return text


def failure_line(output: str, secrets: Iterable[str]) -> str:
    """Return the line that best says why a program failed, with secrets masked."""
    output = masked(re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", output), secrets)
    output = re.sub(r"(?<=://)[^/\s@]{1,500}@", "***@", output)
    lines = [line.strip() for line in output.splitlines() if line.strip()][-20:]
    errors = [line for line in lines if re.search(r"(?i)error|fatal", line)] or lines
    return "".join(filter(str.isprintable, errors[-1]))[:300] if errors else ""
