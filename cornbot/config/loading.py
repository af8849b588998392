"""Find the configuration file, read it, and build the validated settings."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli
from pydantic import SecretStr, ValidationError

from cornbot.config.consistency import inconsistencies, missing_database, missing_login
from cornbot.config.error_messages import (
    Problem,
    config_error,
    from_validation_errors,
    syntax_error,
)
from cornbot.config.introspection import fields_of, tables_in
from cornbot.config.secrets import BadSecret, Secrets
from cornbot.config.settings import LimitSettings, ModelSettings, Settings
from cornbot.config.systemd_unit_reader import unit_for
from cornbot.core.errors import ConfigError
from cornbot.core.text_decoding import decode_unicode

SYSTEM_CONFIG = Path("/etc/cornbot/config.toml")
_OWN_LIMIT = re.compile(r"^[^#\n]*\bconfig_bytes *= *(\d[\d_]{0,11})", re.MULTILINE)
ModelCheck = Callable[[str, ModelSettings], str | None]


def user_config(environ: Mapping[str, str] = os.environ) -> Path:
    return _xdg(environ, "XDG_CONFIG_HOME", ".config") / "cornbot" / "config.toml"


def find_config(given: Path | None, environ: Mapping[str, str] = os.environ) -> Path:
    """Return the file that was named, or else the first that exists in the usual places."""
    if named := given or environ.get("CORNBOT_CONFIG"):
        return _expanded(str(named))
    places = (Path("config.toml"), user_config(environ), SYSTEM_CONFIG)
    for place in places:
        if os.access(place, os.F_OK):
            return place
    raise ConfigError(
        f"There is no configuration in ./{', '.join(map(str, places))}. "
        "Write one with `cornbot init`, or name yours with --config."
    )


def load_settings(
    path: Path | None = None,
    *,
    environ: Mapping[str, str] = os.environ,
    check_model: ModelCheck | None = None,
    storage_only: bool = False,
    worker: bool = False,
) -> Settings:
    """Return the settings, or raise a ConfigError that lists every problem, one on each line.

    With `storage_only`, only the database's secret has to be readable. A `worker` needs PostgreSQL
    and the models' keys, but no Matrix login.
    """
    path = find_config(path, environ)
    text = _read(path)
    document = _parse(path, text)
    secrets = Secrets(path.absolute().parent, environ, worker=worker)
    problems = list(_resolve(document, path, secrets, environ))
    if storage_only or worker:
        needed = ("storage", "models", "workspaces", "web") if worker else ("storage",)
        problems = [problem for problem in problems if problem.key[0] in needed]
        document.pop("http", None)
    try:
        settings = Settings.model_validate(document)
    except ValidationError as error:
        raise config_error(path, text, problems + from_validation_errors(error.errors())) from None
    problems += inconsistencies(settings)
    if worker:
        problems += missing_database(settings)
    elif not storage_only:
        problems += missing_login(settings)
    if check_model:
        problems += _provider_problems(settings, check_model)
    if problems:
        raise config_error(path, text, problems)
    return settings.read_from(source.resolve() for source in (path, *secrets.files_read))


def _read(path: Path) -> str:
    limit = LimitSettings().config_bytes
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
            # The file may raise its own size limit, in the part that has been read so far.
            own_limit = _OWN_LIMIT.search(decode_unicode(data, "replace"))
            limit = (int(own_limit[1].replace("_", "")) if own_limit else 0) or limit
            while len(data) <= limit and (more := file.read(2**20)):
                data += more
        if len(data) > limit:
            raise ConfigError(
                f"{path}: the file is larger than limits.config_bytes ({limit:,} bytes). "
                "Check that it is the right file, or raise that limit near its top."
            )
        return decode_unicode(data)
    except FileNotFoundError:
        fix = "Check the path, or write one with `cornbot init`."
        raise ConfigError(f"{path}: there is no such file. {fix}") from None
    except OSError as error:
        fix = "Name a file that cornbot's user may read."
        raise ConfigError(f"{path}: {error.strerror}. {fix}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"{path}:{line}: this line is not valid UTF-8. Save the file as UTF-8."
        raise ConfigError(message) from None


def _parse(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise syntax_error(path, text, str(error)) from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path}: a value is nested too deeply or is too long.") from None


def _resolve(
    document: dict[str, Any], path: Path, secrets: Secrets, environ: Mapping[str, str]
) -> Iterator[Problem]:
    """Fill in secrets, absolute paths and default folders, changing `document` in place."""
    folder = path.absolute().parent
    storage = document.setdefault("storage", {})
    if isinstance(storage, dict):
        if "dir" not in storage:
            storage["dir"] = _default_state_folder(path, environ)
        given = storage["dir"] if isinstance(storage["dir"], str) else ""
        storage.setdefault("vault", str(Path(given.strip().replace("\0", ""), "vault")))
    for key, table, values in tables_in(document):
        for name in fields_of(table, SecretStr):
            try:
                if secret := secrets.take(values, (*key, name)):
                    values[name] = secret
            except BadSecret as error:
                # Use a placeholder, so that validation does not also report this secret as missing.
                values[name] = "postgresql://unavailable"
                yield Problem(error.key, str(error))
        for name in fields_of(table, Path):
            if isinstance(text := values.get(name), str):
                if not text.strip() or re.search(r"\0|^[A-Za-z]:\\|^\$", text):
                    yield Problem((*key, name), 'is not a path. Write one like "state" or "~/x".')
                values[name] = os.path.normpath(folder / _expanded(text.strip().replace("\0", "")))


def _default_state_folder(config: Path, environ: Mapping[str, str]) -> str:
    if given := environ.get("STATE_DIRECTORY", "").partition(":")[0]:
        return given
    # A CLI command must use the same state folder that systemd gives to the service.
    if (unit := unit_for(config, environ)) and unit.state_folders:
        return unit.state_folders[0]
    return str(_xdg(environ, "XDG_STATE_HOME", ".local/state") / "cornbot")


def _provider_problems(settings: Settings, check_model: ModelCheck) -> Iterator[Problem]:
    for label, model in settings.models.items():
        if text := check_model(label, model):
            named = re.match(rf"models\.{re.escape(label)}(?:\.(\w+))?:? (.*)", text, re.DOTALL)
            if named:
                yield Problem(("models", label, *filter(None, [named[1]])), named[2])
            else:
                yield Problem(("models", label), f"cannot be used. {text}")


def _xdg(environ: Mapping[str, str], variable: str, default: str) -> Path:
    given = Path(environ.get(variable, ""))
    return given if given.is_absolute() else _expanded(environ.get("HOME") or "~") / default


def _expanded(text: str) -> Path:
    # Path.expanduser raises for a user who has no home, as in many containers.
    return Path(os.path.expanduser(text))  # noqa: PTH111
