"""Trials of how cornbot is set up on this machine."""

import errno
import os
import re
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path

from cornbot.cli.checkups.findings import Finding
from cornbot.config.settings import HttpSettings, Settings
from cornbot.config.text import decode
from cornbot.config.values import is_loopback

_UNIT = "cornbot.service"
_UNIT_FOLDERS = (
    "/etc/systemd/system:/run/systemd/system:/usr/local/lib/systemd/system:/usr/lib/systemd/system"
)
_INLINE_SECRET = re.compile(
    r"^[^#\n]*\b(password|access_token|recovery_key|api_key|token|database_url)\W? *=", re.MULTILINE
)


def check_file(path: Path) -> Iterator[Finding]:
    yield Finding("ok", "configuration", str(path))
    if path.stat().st_mode & 0o044 and _INLINE_SECRET.search(decode(path.read_bytes())):
        text = f"{path} holds a secret, and other users can read it. Run: chmod 600 {path}"
        yield Finding("warn", "configuration", text)


def check_http(http: HttpSettings, state: Path) -> Iterator[Finding]:
    host, _, port = http.listen.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
        yield Finding("ok", "http", f"{http.listen} is free.")
    except OSError as error:
        if error.errno == errno.EADDRINUSE and _is_running(state):
            yield Finding("ok", "http", f"{http.listen} is in use, and the bot is running.")
        else:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
            fix = "Stop what is using it, or change http.listen."
            yield Finding("FAIL", "http", f"Cannot listen on {http.listen}: {cause}. {fix}")
    if not is_loopback(host) and len(http.token.get_secret_value()) < 16:
        fix = "Set http.token to the output of: openssl rand -hex 24"
        yield Finding("warn", "http", f"The port is open to the network with a short token. {fix}")


def check_unit(path: Path, settings: Settings, environ: Mapping[str, str]) -> Iterator[Finding]:
    """Whether the system unit, if it runs this configuration, allows what that asks for."""
    unit = _unit_settings(environ)
    if not any(str(path.absolute()) in command.split() for command in unit.get("ExecStart", [])):
        return
    local = [space.path for space in settings.workspaces.values() if not space.worker]
    findings = []
    if local and unit.get("RestrictNamespaces", [])[-1:] in (["yes"], ["true"]):
        findings.append(
            f"{_UNIT} forbids what bubblewrap needs, so workspaces have no shell: the drop-in is "
            f"missing. Copy systemd/workspace-shell.conf into /etc/systemd/system/{_UNIT}.d/, "
            "then run: systemctl daemon-reload && systemctl restart cornbot"
        )
    if unit.get("ProtectSystem", [])[-1:] == ["strict"]:
        writable = [f"/var/lib/{name}" for name in " ".join(unit.get("StateDirectory", [])).split()]
        for key in ("ReadWritePaths", "BindPaths"):
            writable += (entry.lstrip("-+") for entry in " ".join(unit.get(key, [])).split())
        for folder in (settings.storage.dir, settings.storage.vault, *local):
            if not any(folder.is_relative_to(top) for top in writable):
                findings.append(
                    f"{_UNIT} does not let the bot write to {folder}. Use a folder in "
                    f"{' or '.join(writable)}, or add ReadWritePaths= with: systemctl edit cornbot"
                )
    yield from (Finding("FAIL", "systemd", text) for text in findings)
    if not findings:
        yield Finding("ok", "systemd", f"{_UNIT} allows what this configuration needs.")


def _unit_settings(environ: Mapping[str, str]) -> dict[str, list[str]]:
    """Read from the files, so that the answer is the same while systemd is not running."""
    search = environ.get("SYSTEMD_UNIT_PATH") or _UNIT_FOLDERS
    folders = [Path(name) for name in search.split(":") if name]
    files = [folder / _UNIT for folder in folders if (folder / _UNIT).is_file()][:1]
    drop_ins = {p.name: p for folder in folders[::-1] for p in folder.glob(f"{_UNIT}.d/*.conf")}
    found: dict[str, list[str]] = {}
    for file in files + [drop_ins[name] for name in sorted(drop_ins)]:
        for key, value in re.findall(r"(?m)^(\w+) *=(.*)", file.read_text(errors="replace")):
            found[key] = [*found.get(key, []), value.strip()] if value.strip() else []
    return found


def _is_running(state: Path) -> bool:
    # Trying the lock itself could turn away a daemon that is just starting.
    try:
        os.kill(int((state / "lock").read_text()), 0)
    except PermissionError:
        return True
    except (OSError, ValueError):
        return False
    return True
