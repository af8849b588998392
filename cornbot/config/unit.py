"""What the installed system unit says, read from its files so that systemd need not be running."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

UNIT = "cornbot.service"
_FOLDERS = (
    "/etc/systemd/system:/run/systemd/system:/usr/local/lib/systemd/system:/usr/lib/systemd/system"
)


@dataclass(frozen=True, slots=True)
class Unit:
    words: Mapping[str, list[str]]

    def all(self, key: str) -> list[str]:
        return self.words.get(key, [])

    def last(self, key: str) -> str:
        return "".join(self.all(key)[-1:])

    @property
    def state_folders(self) -> list[str]:
        return [f"/var/lib/{name}" for name in self.all("StateDirectory")]


def unit_for(config: Path, environ: Mapping[str, str]) -> Unit | None:
    """The system unit with its drop-ins, if it runs this configuration."""
    search = environ.get("SYSTEMD_UNIT_PATH") or _FOLDERS
    folders = [Path(name) for name in search.split(":") if name]
    words: dict[str, list[str]] = {}
    with suppress(OSError):
        files = [folder / UNIT for folder in folders if (folder / UNIT).is_file()][:1]
        drop_ins = {p.name: p for folder in folders[::-1] for p in folder.glob(f"{UNIT}.d/*.conf")}
        for file in files + [drop_ins[name] for name in sorted(drop_ins)]:
            for key, value in re.findall(r"(?m)^(\w+) *=(.*)", file.read_text(errors="replace")):
                words[key] = words.get(key, []) + value.split() if value.strip() else []
    return Unit(words) if str(config.absolute()) in words.get("ExecStart", []) else None
