"""Dump and load a PostgreSQL database with `pg_dump` and `pg_restore`."""

import os
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cornbot.core.errors import StorageError

_DEADLINE_S = 6 * 3600


def dump(url: str, target: Path) -> None:
    _run("pg_dump", url, "--format=custom", "--compress=0", f"--file={target}")


def load(url: str, source: Path) -> None:
    """Load a dump in one transaction, so that a failure leaves the database unchanged."""
    _run("pg_restore", url, "--single-transaction", "--no-owner", "--no-privileges", str(source))


def _run(program: str, url: str, *arguments: str) -> None:
    address, password = _without_password(url)
    try:
        result = subprocess.run(
            [program, "--no-password", f"--dbname={address}", *arguments],
            env={"PGCONNECT_TIMEOUT": "30", **os.environ}
            | ({"PGPASSWORD": password} if password else {}),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_DEADLINE_S,
        )
    except FileNotFoundError:
        raise StorageError(
            f"{program} is not installed, and the state is in PostgreSQL. "
            "Install PostgreSQL's client programs, in the server's version or a later one."
        ) from None
    except subprocess.TimeoutExpired:
        raise StorageError(f"{program} had not finished after six hours.") from None
    if result.returncode:
        message = result.stderr.strip().partition("\n")[0]
        fix = (
            "Point storage.database_url at an empty database."
            if "already exists" in message
            else "Check storage.database_url and the server."
        )
        raise StorageError(f"{message.rstrip('.')}. {fix}")


def _without_password(url: str) -> tuple[str, str]:
    """Split the password from the URL, because every local user can read a command line."""
    parts = urlsplit(url)
    account, at, hosts = parts.netloc.rpartition("@")
    user, _, password = account.partition(":")
    options = []
    for option in filter(None, parts.query.split("&")):
        if option.startswith("password="):
            password = option.removeprefix("password=")
        else:
            options.append(option)
    query = f"?{'&'.join(options)}" if options else ""
    return f"{parts.scheme}://{user}{at}{hosts}{parts.path}{query}", unquote(password)
