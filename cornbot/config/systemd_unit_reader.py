"""Read cornbot's installed systemd unit from its files, so that systemd need not be running."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

UNIT = "cornbot.service"
WORKER_UNIT = "cornbot-worker@.service"
_HOMES = ("/home", "/root", "/run/user")
_FOLDERS = (
    "/etc/systemd/system:/run/systemd/system:/usr/local/lib/systemd/system:/usr/lib/systemd/system"
)


@dataclass(frozen=True, slots=True)
class Unit:
    """A unit's settings. `words` maps each key to the words of its value."""

    name: str
    words: Mapping[str, list[str]]

    def all(self, key: str) -> list[str]:
        return self.words.get(key, [])

    def last(self, key: str) -> str:
        return "".join(self.all(key)[-1:])

    @property
    def state_folders(self) -> list[str]:
        return [f"/var/lib/{name}" for name in self.all("StateDirectory")]

    def hides(self, path: Path) -> bool:
        """Whether ProtectHome= keeps the service from seeing this path."""
        mode = self.last("ProtectHome")
        bound = [
            entry.lstrip("-") for entry in self.all("BindPaths") + self.all("BindReadOnlyPaths")
        ]
        is_on = mode in ("yes", "true") or (
            mode == "tmpfs" and not any(map(path.is_relative_to, bound))
        )
        return is_on and any(map(path.is_relative_to, _HOMES))

    def environment(self) -> dict[str, str]:
        """The variables that the unit sets. Raises OSError for a file that cannot be read."""
        assignments = shlex.split(" ".join(self.all("Environment")))
        variables = dict(word.split("=", 1) for word in assignments if "=" in word)
        for entry in self.all("EnvironmentFile"):
            with suppress(FileNotFoundError):
                text = Path(entry.lstrip("-")).read_text(errors="replace")
                for name, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=(.*)", text):
                    variables[name] = value.strip().strip("\"'")
        return variables


def unit_for(config: Path, environ: Mapping[str, str], unit: str = UNIT) -> Unit | None:
    """Return the system unit with its drop-ins, or None if it does not run this configuration."""
    search = environ.get("SYSTEMD_UNIT_PATH") or _FOLDERS
    folders = [Path(name) for name in search.split(":") if name]
    words: dict[str, list[str]] = {}
    with suppress(OSError):
        files = [folder / unit for folder in folders if (folder / unit).is_file()][:1]
        # For a template unit, also read the drop-ins of its instances.
        pattern = f"{unit.replace('@', '@*')}.d/*.conf"
        drop_ins = {p.name: p for folder in folders[::-1] for p in folder.glob(pattern)}
        for file in files + [drop_ins[name] for name in sorted(drop_ins)]:
            for key, value in re.findall(r"(?m)^(\w+) *=(.*)", file.read_text(errors="replace")):
                words[key] = words.get(key, []) + value.split() if value.strip() else []
    return Unit(unit, words) if str(config.absolute()) in words.get("ExecStart", []) else None


def gateway_or_worker_unit(config: Path, environ: Mapping[str, str]) -> Unit | None:
    return unit_for(config, environ) or unit_for(config, environ, WORKER_UNIT)
