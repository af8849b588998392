"""Check the HTTP port and the HTTP tokens."""

import errno
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.settings import HttpSettings
from cornbot.config.value_types import is_loopback


def check_http(http: HttpSettings, state: Path) -> Iterator[CheckResult]:
    host, _, port = http.listen.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
        yield CheckResult("ok", "http", f"{http.listen} is free.")
    except OSError as error:
        if error.errno == errno.EADDRINUSE and _is_running(state):
            yield CheckResult("ok", "http", f"{http.listen} is in use, and the bot is running.")
        else:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
            fix = "Stop what is using it, or change http.listen."
            yield CheckResult("FAIL", "http", f"Cannot listen on {http.listen}: {cause}. {fix}")
    tokens = {f"http.tokens.{name}.token": table.token for name, table in http.tokens.items()}
    if http.token:
        tokens["http.token"] = http.token
    for key, secret in tokens.items():
        token, fix = secret.get_secret_value(), f"Set {key} to the output of: openssl rand -hex 24"
        if not is_loopback(host) and len(token) < 16:
            yield CheckResult(
                "warn", "http", f"The port is open to the network with a short token. {fix}"
            )
        elif not token.isascii():
            yield CheckResult(
                "warn", "http", f"The token is not ASCII, which some clients need. {fix}"
            )


def _is_running(state: Path) -> bool:
    # Check the pid in the lock file. Taking the lock, even briefly, could make a daemon that is
    # just starting give up.
    try:
        os.kill(int((state / "lock").read_text()), 0)
    except PermissionError:
        return True
    except (OSError, ValueError):
        return False
    return True
