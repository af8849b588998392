"""Write the configuration file and, for the systemd service, its credential files."""

import os
import pwd
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr

from cornbot.config.secrets import CREDENTIALS_FOLDER
from cornbot.config.settings import Settings, Table
from cornbot.config.toml_writer import as_toml
from cornbot.core.errors import ConfigError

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
    text, secrets = _HEADING + _SYSTEM_HEADING * system, {}
    for name, table in tables.items():
        if table is None:
            continue
        text += f"\n[{name}]\n"
        for key, value in table:
            is_chosen = key in table.model_fields_set or key == "listen"
            if not value or not is_chosen or isinstance(value, Table):
                continue
            if isinstance(value, SecretStr) and system:
                secrets[f"{name}.{key}"] = value.get_secret_value() + "\n"
            else:
                text += f"{key} = {as_toml(value)}\n"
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


def _replace(path: Path, text: str | None, old: Path) -> None:
    if path.exists():
        path.replace(old)
    if text is not None:
        path.touch(mode=0o600)
        path.write_text(text, encoding="utf-8")
