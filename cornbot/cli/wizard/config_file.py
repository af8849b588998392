"""Write the configuration file and, for the systemd service, its credential files."""

import os
import pwd
from contextlib import suppress
from pathlib import Path

import tomli_w
from pydantic import SecretStr

from cornbot.config.secrets import CREDENTIALS_FOLDER
from cornbot.config.settings import Settings, Table
from cornbot.core.errors import ConfigError
from cornbot.core.ids import Json

_HEADING = "# cornbot's configuration. Every setting is in docs/configuration.md.\n"
_SYSTEM_HEADING = (
    f"# The secrets are in {CREDENTIALS_FOLDER}/, from which systemd hands them over.\n"
)
# The state folder is written into the file, so that commands run outside the service find it too.
_SYSTEM_STORAGE = '\n[storage]\ndir = "/var/lib/cornbot"\n'
_SECRETS = ("matrix.password", "matrix.access_token", "models.default.api_key", "http.token")


def check_target(path: Path, *, force: bool) -> None:
    """Raise ConfigError if the file could not be written, before any question is asked."""
    nearest = next(folder for folder in path.parents if os.access(folder, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise ConfigError(f"Cannot write in {nearest}. Use sudo, or choose a file with --config.")
    if path.exists() and not path.is_file():
        raise ConfigError(f"{path} is not a file. Give --config the name of the file to write.")
    if path.exists() and not force:
        raise ConfigError(f"{path} already exists. Edit it, or pass --force to replace it.")


def write_configuration(path: Path, settings: Settings, *, system: bool) -> None:
    """Write the file. For the `system` unit, secrets go into files that only root can read."""
    document, secrets = _chosen_settings(settings, separate_secrets=system)
    text = _HEADING + _SYSTEM_HEADING * system + "\n" + tomli_w.dumps(document)
    is_new = not path.parent.exists()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if system:
        if is_new:
            path.parent.chmod(0o755)
        (credentials := path.parent / CREDENTIALS_FOLDER).mkdir(mode=0o700, exist_ok=True)
        for name in _SECRETS:
            secret = credentials / name
            if secret.exists() and not secret.is_symlink():
                # systemd loads every file in this private folder, so the old secret is moved out of
                # it. Restrict its permissions first.
                secret.chmod(0o600)
            _replace(secret, secrets.get(name), path.with_name(f"{name}.old"))
    _replace(path, text + _SYSTEM_STORAGE * system, path.with_name(f"{path.name}.old"))
    if system:
        with suppress(KeyError, PermissionError):
            user = pwd.getpwnam("cornbot")
            os.chown(path, user.pw_uid, user.pw_gid)


def _chosen_settings(settings: Settings, *, separate_secrets: bool) -> tuple[Json, dict[str, str]]:
    """Return the tables to write, and the secrets that were left out of them, by file name."""
    tables: dict[str, Table | None] = {
        "matrix": settings.matrix,
        "access": settings.access,
        "models.default": settings.models["default"],
        "chat": settings.chat if settings.chat.model_fields_set else None,
        "memory": settings.memory,
        "web": settings.web,
        "web.search": settings.web.search if settings.web else None,
        "http": settings.http,
    }
    document: Json = {}
    secrets = {}
    for name, table in tables.items():
        if table is None:
            continue
        written = document
        for part in name.split("."):
            written = written.setdefault(part, {})
        for key, value in table:
            is_chosen = key in table.model_fields_set or key == "listen"
            if not value or not is_chosen or isinstance(value, Table):
                continue
            if not isinstance(value, SecretStr):
                written[key] = value
            elif separate_secrets:
                secrets[f"{name}.{key}"] = value.get_secret_value() + "\n"
            else:
                written[key] = value.get_secret_value()
    return document, secrets


def _replace(path: Path, text: str | None, old: Path) -> None:
    if path.exists():
        path.replace(old)
    if text is not None:
        path.touch(mode=0o600)
        path.write_text(text, encoding="utf-8")
