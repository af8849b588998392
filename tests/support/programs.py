"""The programs that some tests need, and `python -m tests.support.programs`, which fetches them.

A missing program that conda-forge has is installed into the cache, without root. The tests find it
because `search_path` is their PATH. For any other, the skipped tests say what to install.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from cornbot.core.cache_folder import cache_folder
from cornbot.demo import conda
from cornbot.demo.child_process import LaunchError

# Element's engine needs this version or a later one.
NODE_VERSION = 22


@dataclass(frozen=True)
class Package:
    commands: tuple[str, ...]
    debian: str | None
    conda: str | None = None

    @property
    def folder(self):
        return cache_folder() / "programs" / self.commands[0]

    @property
    def links(self):
        """Holds only `commands`. The package's own `bin` would also hide openssl and the like."""
        return self.folder / "links"

    def advice(self):
        ways = ["run `make test`, which fetches it"] if self.conda else []
        ways += [f"install Debian's package {self.debian}"] if self.debian else []
        return ", or ".join(ways)


PACKAGES = [
    Package(("bwrap",), "bubblewrap", "bubblewrap"),
    Package(("curl",), "curl", "curl"),
    Package(("jq",), "jq", "jq"),
    Package(("node", "npm"), None, f"nodejs {NODE_VERSION}.*"),
    # Under root, PostgreSQL runs as `nobody`, who cannot read root's cache.
    Package(
        ("initdb", "pg_dump", "pg_restore"), "postgresql", "postgresql" if os.geteuid() else None
    ),
    Package(("chromium",), "chromium"),
    Package(("espeak-ng",), "espeak-ng"),
    Package(("pgbouncer",), "pgbouncer"),
    Package(("searx-run",), "searx"),
    Package(("systemd-analyze",), "systemd"),
]


def search_path():
    """The fetched programs, then PATH, then the folders where Debian keeps its servers."""
    fetched = [package.links for package in PACKAGES if package.links.is_dir()]
    postgres = Path("/usr/lib/postgresql").glob("*/bin")
    newest_first = sorted(postgres, key=lambda folder: -float(folder.parent.name))
    folders = [*fetched, *os.get_exec_path(), "/usr/sbin", *newest_first]
    return os.pathsep.join(dict.fromkeys(map(str, folders)))


def find(command):
    """The command's path, or None if it is missing or too old."""
    path = shutil.which(command, path=search_path())
    if path and command == "node":
        version = subprocess.check_output([path, "--version"], text=True)
        return path if int(version.lstrip("v").split(".")[0]) >= NODE_VERSION else None
    return path


def why_missing(command):
    name = f"node {NODE_VERSION} or later" if command == "node" else command
    advice = next((each.advice() for each in PACKAGES if command in each.commands), "install it")
    return f"{name} is missing: {advice}"


async def fetch(package):
    if not conda.is_installed(package.folder):
        await conda.install(package.conda, package.folder, cache_folder())
    package.links.mkdir(exist_ok=True)
    for command in package.commands:
        (package.links / command).unlink(missing_ok=True)
        (package.links / command).symlink_to(f"../bin/{command}")


async def fetch_missing(packages):
    """Fetch what can be fetched, and print what stays missing and why."""
    for package in packages:
        missing = next((command for command in package.commands if not find(command)), None)
        if missing and package.conda:
            print(f"Fetching {package.conda} into {package.folder}", flush=True)
            try:
                await fetch(package)
            except LaunchError as error:
                print(f"{error}\nThe tests that need {missing} cannot run.", file=sys.stderr)
        elif missing:
            print(f"Some tests cannot run, because {why_missing(missing)}.", file=sys.stderr)


def main():
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with (cache_folder() / "programs.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        asyncio.run(fetch_missing(PACKAGES))


if __name__ == "__main__":
    main()
