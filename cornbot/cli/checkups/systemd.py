"""Trials of the system unit: what root may do in the other trials, the service may not."""

import pwd
from collections.abc import Iterator, Mapping
from pathlib import Path

from cornbot.cli.checkups.findings import Finding
from cornbot.config.secrets import CREDENTIALS_FOLDER
from cornbot.config.settings import Settings
from cornbot.config.systemd_unit import UNIT, Unit, gateway_or_worker_unit

_YES = ("yes", "true")


def check_unit(path: Path, settings: Settings, environ: Mapping[str, str]) -> Iterator[Finding]:
    """Whether the system unit, if it runs this configuration, allows what that asks for."""
    if not (unit := gateway_or_worker_unit(path, environ)):
        return
    spaces = settings.workspaces.values()
    if unit.name == UNIT:
        local = [space.path for space in spaces if not space.worker]
        folders = [settings.storage.dir, settings.storage.vault, *local]
    else:
        # A workspace whose folder is not here belongs to a worker on another machine.
        folders = local = [space.path for space in spaces if space.worker and space.path.exists()]
    faults = [*_walls(unit, folders), *_account(unit, settings, folders)]
    faults += _missing_tops(unit, local)
    if local and unit.last("RestrictNamespaces") in _YES:
        faults.append(
            f"{unit.name} forbids what bubblewrap needs, so workspaces have no shell: the "
            "drop-in is missing. Copy systemd/workspace-shell.conf into "
            f"/etc/systemd/system/{unit.name}.d/, "
            f"then run: systemctl daemon-reload && systemctl restart {_pattern(unit)}"
        )
    yield from (Finding("FAIL", "systemd", text) for text in faults)
    if not faults:
        yield Finding("ok", "systemd", f"{unit.name} allows what this configuration needs.")


def _pattern(unit: Unit) -> str:
    return "cornbot" if unit.name == UNIT else "'cornbot-worker@*'"


def _walls(unit: Unit, folders: list[Path]) -> Iterator[str]:
    bound = [entry.lstrip("-") for entry in unit.all("BindPaths")]
    writable = [
        *_state_folders(unit),
        *(p.lstrip("-+") for p in unit.all("ReadWritePaths")),
        *bound,
    ]
    edit = f"systemctl edit {unit.name.removesuffix('.service')}"
    for folder in folders:
        # ReadWritePaths= cannot show what ProtectHome= has hidden.
        if unit.hides(folder):
            yield (
                f"{unit.name} hides home folders, and so {folder}. Use a folder in "
                f"/srv/cornbot, or add ProtectHome=tmpfs and BindPaths={folder} with: {edit}"
            )
        elif unit.last("ProtectSystem") == "strict" and not _within(folder, writable):
            yield (
                f"{unit.name} does not let the bot write to {folder}. Use a folder in "
                f"{' or '.join(writable)}, or add ReadWritePaths= with: {edit}"
            )


def _missing_tops(unit: Unit, workspaces: list[Path]) -> Iterator[str]:
    """systemd skips a ReadWritePaths= entry that does not exist, and the service cannot make it."""
    for top in (entry.lstrip("-+") for entry in unit.all("ReadWritePaths")):
        if not Path(top).exists() and any(path.is_relative_to(top) for path in workspaces):
            yield (
                f"{unit.name} cannot make {top}. Run: install -d -o {unit.last('User') or 'root'} "
                f"-m700 {top}, then restart it."
            )


def _account(unit: Unit, settings: Settings, folders: list[Path]) -> Iterator[str]:
    if not (name := unit.last("User")) or unit.last("DynamicUser") in _YES:
        return
    try:
        uid = int(name) if name.isdecimal() else pwd.getpwnam(name).pw_uid
    except KeyError:
        yield (
            f"{unit.name} runs as {name}, but there is no such user. Copy "
            "systemd/cornbot.sysusers to /etc/sysusers.d/cornbot.conf, then run: systemd-sysusers"
        )
        return
    # systemd itself reads the credentials, and gives the state folder to the user.
    files = [file for file in settings.sources if not file.parent.name.endswith(CREDENTIALS_FOLDER)]
    for file in files:
        if _shut(file, uid, 0o044):
            yield f"{unit.name} runs as {name}, who cannot read {file}. Run: chown {name} {file}"
    for folder in folders:
        if not _within(folder, _state_folders(unit)) and _shut(folder, uid, 0o022):
            fix = f"Run: chown -R {name}: {folder}"
            yield f"{unit.name} runs as {name}, who cannot write to {folder}. {fix}"


def _state_folders(unit: Unit) -> list[str]:
    """With a worker's name, for each one that has started on this machine."""
    named = (Path("/").glob(folder[1:].replace("%i", "*")) for folder in unit.state_folders)
    return sorted({*unit.state_folders, *(str(path) for paths in named for path in paths)})


def _shut(path: Path, uid: int, for_others: int) -> bool:
    """Only where it is certain: what the group may do, an access list may grant too."""
    if uid == 0 or not path.exists():
        return False
    facts = path.stat()
    return facts.st_uid != uid and not facts.st_mode & for_others


def _within(folder: Path, tops: list[str]) -> bool:
    return any(folder.is_relative_to(top) for top in tops)
