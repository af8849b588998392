"""Trials of the system unit: what root may do in the other trials, the service may not."""

import pwd
from collections.abc import Iterator, Mapping
from pathlib import Path

from cornbot.cli.checkups.findings import Finding
from cornbot.config.secrets import CREDENTIALS_FOLDER
from cornbot.config.settings import Settings
from cornbot.config.unit import UNIT, Unit, unit_for

_YES = ("yes", "true")
_HOMES = ("/home", "/root", "/run/user")


def check_unit(path: Path, settings: Settings, environ: Mapping[str, str]) -> Iterator[Finding]:
    """Whether the system unit, if it runs this configuration, allows what that asks for."""
    if not (unit := unit_for(path, environ)):
        return
    local = [space.path for space in settings.workspaces.values() if not space.worker]
    folders = [settings.storage.dir, settings.storage.vault, *local]
    faults = [*_walls(unit, folders), *_account(unit, settings, folders)]
    if local and unit.last("RestrictNamespaces") in _YES:
        faults.append(
            f"{UNIT} forbids what bubblewrap needs, so workspaces have no shell: the drop-in is "
            f"missing. Copy systemd/workspace-shell.conf into /etc/systemd/system/{UNIT}.d/, "
            "then run: systemctl daemon-reload && systemctl restart cornbot"
        )
    yield from (Finding("FAIL", "systemd", text) for text in faults)
    if not faults:
        yield Finding("ok", "systemd", f"{UNIT} allows what this configuration needs.")


def _walls(unit: Unit, folders: list[Path]) -> Iterator[str]:
    bound = [entry.lstrip("-") for entry in unit.all("BindPaths")]
    writable = [*unit.state_folders, *(p.lstrip("-+") for p in unit.all("ReadWritePaths")), *bound]
    homes = unit.last("ProtectHome")
    for folder in folders:
        # ReadWritePaths= cannot show what ProtectHome= has hidden.
        hidden = homes in _YES or (homes == "tmpfs" and not _within(folder, bound))
        if hidden and _within(folder, [*_HOMES]):
            yield (
                f"{UNIT} hides home folders, and so {folder}. Use a folder in /srv/cornbot, or "
                f"add ProtectHome=tmpfs and BindPaths={folder} with: systemctl edit cornbot"
            )
        elif unit.last("ProtectSystem") == "strict" and not _within(folder, writable):
            yield (
                f"{UNIT} does not let the bot write to {folder}. Use a folder in "
                f"{' or '.join(writable)}, or add ReadWritePaths= with: systemctl edit cornbot"
            )


def _account(unit: Unit, settings: Settings, folders: list[Path]) -> Iterator[str]:
    if not (name := unit.last("User")) or unit.last("DynamicUser") in _YES:
        return
    try:
        uid = int(name) if name.isdecimal() else pwd.getpwnam(name).pw_uid
    except KeyError:
        yield (
            f"{UNIT} runs as {name}, but there is no such user. Copy systemd/cornbot.sysusers to "
            "/etc/sysusers.d/cornbot.conf, then run: systemd-sysusers"
        )
        return
    # systemd itself reads the credentials, and gives the state folder to the user.
    files = [file for file in settings.sources if file.parent.name != CREDENTIALS_FOLDER]
    for file in files:
        if _shut(file, uid, 0o044):
            yield f"{UNIT} runs as {name}, who cannot read {file}. Run: chown {name} {file}"
    for folder in folders:
        if not _within(folder, unit.state_folders) and _shut(folder, uid, 0o022):
            fix = f"Run: chown -R {name}: {folder}"
            yield f"{UNIT} runs as {name}, who cannot write to {folder}. {fix}"


def _shut(path: Path, uid: int, for_others: int) -> bool:
    """Only where it is certain: what the group may do, an access list may grant too."""
    if uid == 0 or not path.exists():
        return False
    facts = path.stat()
    return facts.st_uid != uid and not facts.st_mode & for_others


def _within(folder: Path, tops: list[str]) -> bool:
    return any(folder.is_relative_to(top) for top in tops)
