"""Check that the systemd unit allows what the configuration needs.

The other checks cannot show this, because they usually run as root, whereas the service runs as its
own user and in a sandbox.
"""

import pwd
from collections.abc import Iterator, Mapping
from pathlib import Path

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.secrets import CREDENTIALS_FOLDER
from cornbot.config.settings import Settings
from cornbot.config.systemd_unit_reader import UNIT, Unit, gateway_or_worker_unit

_YES = ("yes", "true")


def check_unit(path: Path, settings: Settings, environ: Mapping[str, str]) -> Iterator[CheckResult]:
    """Check the installed unit that uses the configuration at `path`, if there is one."""
    if not (unit := gateway_or_worker_unit(path, environ)):
        return
    workspaces = settings.workspaces.values()
    if unit.name == UNIT:
        local = [each.path for each in workspaces if not each.worker]
        folders = [settings.storage.dir, settings.storage.vault, *local]
    else:
        # A workspace whose folder is not here belongs to a worker on another machine.
        folders = local = [each.path for each in workspaces if each.worker and each.path.exists()]
    problems = [*_sandbox_problems(unit, folders), *_user_problems(unit, settings, folders)]
    problems += _missing_writable_folders(unit, local)
    if local and unit.last("RestrictNamespaces") in _YES:
        problems.append(
            f"{unit.name} forbids what bubblewrap needs, so workspaces have no shell: the "
            "drop-in is missing. Copy systemd/workspace-shell.conf into "
            f"/etc/systemd/system/{unit.name}.d/, "
            f"then run: systemctl daemon-reload && systemctl restart {_restart_target(unit)}"
        )
    yield from (CheckResult("FAIL", "systemd", text) for text in problems)
    if not problems:
        yield CheckResult("ok", "systemd", f"{unit.name} allows what this configuration needs.")


def _restart_target(unit: Unit) -> str:
    return "cornbot" if unit.name == UNIT else "'cornbot-worker@*'"


def _sandbox_problems(unit: Unit, folders: list[Path]) -> Iterator[str]:
    bound = [entry.lstrip("-") for entry in unit.all("BindPaths")]
    writable = [
        *_state_folders(unit),
        *(p.lstrip("-+") for p in unit.all("ReadWritePaths")),
        *bound,
    ]
    edit = f"systemctl edit {unit.name.removesuffix('.service')}"
    for folder in folders:
        # A folder that ProtectHome= hides stays hidden even if ReadWritePaths= lists it.
        if unit.hides(folder):
            yield (
                f"{unit.name} hides home folders, and so {folder}. Use a folder in "
                f"/srv/cornbot, or add ProtectHome=tmpfs and BindPaths={folder} with: {edit}"
            )
        elif unit.last("ProtectSystem") == "strict" and not _is_within(folder, writable):
            yield (
                f"{unit.name} does not let the bot write to {folder}. Use a folder in "
                f"{' or '.join(writable)}, or add ReadWritePaths= with: {edit}"
            )


def _missing_writable_folders(unit: Unit, workspaces: list[Path]) -> Iterator[str]:
    """Report the ReadWritePaths= folders that a workspace needs but that do not exist.

    systemd skips such an entry, and the service cannot create the folder itself.
    """
    user = unit.last("User") or "root"
    for folder in (entry.lstrip("-+") for entry in unit.all("ReadWritePaths")):
        if not Path(folder).exists() and any(path.is_relative_to(folder) for path in workspaces):
            fix = f"Run: install -d -o {user} -m700 {folder}, then restart it."
            yield f"{unit.name} cannot make {folder}. {fix}"


def _user_problems(unit: Unit, settings: Settings, folders: list[Path]) -> Iterator[str]:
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
        if _is_denied(file, uid, 0o044):
            yield f"{unit.name} runs as {name}, who cannot read {file}. Run: chown {name} {file}"
    for folder in folders:
        if not _is_within(folder, _state_folders(unit)) and _is_denied(folder, uid, 0o022):
            fix = f"Run: chown -R {name}: {folder}"
            yield f"{unit.name} runs as {name}, who cannot write to {folder}. {fix}"


def _state_folders(unit: Unit) -> list[str]:
    """Return the unit's state folders, with %i filled in for each worker that has run here."""
    named = (Path("/").glob(folder[1:].replace("%i", "*")) for folder in unit.state_folders)
    return sorted({*unit.state_folders, *(str(path) for paths in named for path in paths)})


def _is_denied(path: Path, uid: int, permission_bits: int) -> bool:
    """Whether the user certainly lacks access. The user is assumed to be in the file's group."""
    if uid == 0 or not path.exists():
        return False
    stat = path.stat()
    return stat.st_uid != uid and not stat.st_mode & permission_bits


def _is_within(folder: Path, parents: list[str]) -> bool:
    return any(folder.is_relative_to(parent) for parent in parents)
