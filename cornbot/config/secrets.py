"""Read secrets from the configuration, other files, the environment or systemd credentials."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from cornbot.config.introspection import SECRET_FORMS
from cornbot.config.key_line_numbers import Key
from cornbot.config.value_types import is_openai_itself
from cornbot.core.text_decoding import decode_unicode

CREDENTIALS_FOLDER = "credentials"
_WORKER_FOLDERS = ("worker-credentials", CREDENTIALS_FOLDER)
_MAX_FILE_BYTES = 64 * 2**10
_SENT_IN_HEADERS = ("access_token", "api_key")
_KEYS_FROM_OPENAI_VARIABLE = (
    ("voice", "api_key"),
    ("speech", "api_key"),
    ("images", "api_key"),
    ("memory", "embeddings", "api_key"),
)


class BadSecret(ValueError):
    """A secret is missing or unusable. The message continues a sentence that starts with `key`."""

    def __init__(self, key: Key, text: str) -> None:
        super().__init__(text)
        self.key = key


class Secrets:
    """Looks up the secrets of one configuration, and remembers which files it has read."""

    def __init__(self, folder: Path, environ: Mapping[str, str], *, worker: bool) -> None:
        self._folder = folder
        self._credential_folders = _WORKER_FOLDERS if worker else (CREDENTIALS_FOLDER,)
        self._environ = environ
        self._credentials = environ.get("CREDENTIALS_DIRECTORY")
        self.files_read: list[Path] = []

    def take(self, table: dict[str, Any], key: Key) -> str | None:
        """Remove the secret's keys from its table, and return its value."""
        *where, name = key
        given = {form: table.pop(name + form) for form in SECRET_FORMS if name + form in table}
        if not given:
            return self._find_default(table, key)
        form, value = given.popitem()
        key = (*where, name + form)
        if given:
            raise BadSecret(key, f"is set as well as {name}{next(iter(given))}. Keep one of them.")
        if not isinstance(value, str):
            raise BadSecret(key, "must be text in double quotes.")
        if form == "_file":
            value = self._read(key, self._path(value))
        elif form == "_env":
            value = self._variable(key, value)
        return checked_secret(key, name, value)

    def _find_default(self, table: dict[str, Any], key: Key) -> str | None:
        name = ".".join(key)
        # Outside the service, commands read the folder that the unit loads its credentials from.
        places = [self._folder / each / name for each in self._credential_folders]
        if self._credentials:
            # When systemd loads credentials from a folder, it prefixes each with the folder's name.
            places[:0] = [
                Path(self._credentials, n) for n in (name, f"{CREDENTIALS_FOLDER}_{name}")
            ]
        for place in places:
            if name.isprintable() and "/" not in name and os.access(place, os.F_OK):
                return checked_secret(key, key[-1], self._read(key, place))
        # Fall back to OPENAI_API_KEY, but only for OpenAI's own server. Chat models are not handled
        # here, because each executor reads its own environment variable.
        openai_key, url = self._environ.get("OPENAI_API_KEY"), str(table.get("base_url", ""))
        is_openai = str(table.get("provider")).strip().lower() != "ollama" and is_openai_itself(url)
        if key in _KEYS_FROM_OPENAI_VARIABLE and is_openai and openai_key:
            return checked_secret(key, key[-1], openai_key)
        return None

    def _path(self, text: str) -> Path:
        if directory := self._credentials:
            text = re.sub(r"^\$\{?CREDENTIALS_DIRECTORY\}?", lambda _: directory, text)
        return self._folder / os.path.expanduser(text.strip().replace("\0", ""))  # noqa: PTH111

    def _variable(self, key: Key, text: str) -> str:
        variable = text.strip().strip("${}")
        if variable in self._environ:
            return self._environ[variable]
        # Repeat the text only if it looks like a variable name. Anything else may be the secret
        # itself, typed in the wrong place.
        if re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
            raise BadSecret(key, f"names the variable {variable}, which is not set. Set it.")
        raise BadSecret(key, "must name an environment variable that is set, and this one is not.")

    def _read(self, key: Key, path: Path) -> str:
        self.files_read.append(path)
        try:
            with path.open("rb") as file:
                return read_secret(key, file)
        except OSError as error:
            raise BadSecret(
                key,
                f"cannot be read from {path}: {error.strerror}. "
                "Put the secret in that file, and let cornbot's user read it.",
            ) from None


def read_secret(key: Key, file: BinaryIO) -> str:
    """Read a secret's file. Raises BadSecret if it is not Unicode text."""
    data = file.read(_MAX_FILE_BYTES + 1)
    place = getattr(file, "name", "standard input")
    if len(data) > _MAX_FILE_BYTES:
        raise BadSecret(key, f"is in {place}, which is too large to hold just a secret.")
    try:
        return decode_unicode(data)
    except UnicodeDecodeError:
        problem = f"is in {place}, which is not text in UTF-8. Save it as UTF-8."
        raise BadSecret(key, problem) from None


def checked_secret(key: Key, name: str, value: str) -> str:
    """Return the secret without surrounding white space, or raise BadSecret."""
    # Only a password can begin or end with a space on purpose.
    value = value.rstrip("\r\n") if name == "password" else value.strip()
    if not value:
        raise BadSecret(key, "is empty. Fill it in, or remove it.")
    if "\0" in value:
        raise BadSecret(key, "has a zero byte, so it is not text. Save it as UTF-8.")
    if "\n" in value and name != "recovery_key":
        raise BadSecret(key, "has more than one line. Leave only the secret.")
    if name in _SENT_IN_HEADERS and not re.fullmatch(r"[ -~]+", value):
        raise BadSecret(key, "has a character that HTTP cannot carry. Use plain ASCII.")
    if name == "token" and not value.isprintable():
        raise BadSecret(key, "has an invisible character. Retype it.")
    return value
