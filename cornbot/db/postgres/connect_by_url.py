"""Parse `storage.database_url`, connect to it, and explain why a connection failed."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from cornbot.core.errors import ConfigError

OLDEST_VERSION = 14
# Without these, a server that vanished would be noticed only after a quarter of an hour.
_DEFAULTS: dict[str, Any] = {
    "application_name": "cornbot",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_MALFORMED = (
    "storage.database_url is not a PostgreSQL address. Write it as "
    "postgresql://user:password@host/database, with any @, / or % in the password percent-encoded."
)
# libpq gives no SQLSTATE for a failed connection, so only the error's text can distinguish a
# mistake in the URL from an outage. Any error that does not match is logged and retried.
_CONFIG_MISTAKE = re.compile(
    r"authentication failed|no password supplied|does not exist|no such (database|user)"
    r"|pg_hba\.conf|not permitted to log in|permission denied|certificate|not support SSL"
    r"|SSL required|invalid (\S+ )?value|unsupported startup parameter"
)
# With this text, PgBouncer reports its own failure to reach the server. That is an outage, and says
# nothing about our URL.
_POOLER_OUTAGE = "server login has been failing"


class Server:
    """A PostgreSQL database's address. `name` describes it without the password."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's message may quote the password.
            raise ConfigError(_MALFORMED) from None
        host, port = str(given.get("host", "")), str(given.get("port", ""))
        # An unescaped @ or / in the password makes part of it parse as the host, port or database.
        if "@" in f"{host[1:]}{given.get('dbname')}" or not re.fullmatch(r"[\d,]*", port):
            raise ConfigError(_MALFORMED)
        self.conninfo = make_conninfo("", **{**_DEFAULTS, **given, "client_encoding": "UTF8"})
        place = f"{host or 'this machine'}{f':{port}' if port else ''}"
        database = given.get("dbname") or given.get("user") or "(default)"
        self.name = f'The PostgreSQL database "{database}" at {place}'

    def connect(self) -> psycopg.Connection[Any]:
        # Turn off psycopg's prepared statements. When it clears its own, it would also drop those
        # that `Pipeline` has prepared.
        connection = psycopg.connect(self.conninfo, autocommit=True, prepare_threshold=None)
        try:
            self._check(connection.info)
        except ConfigError:
            connection.close()
            raise
        return connection

    async def connect_async(self) -> psycopg.AsyncConnection[Any]:
        return await psycopg.AsyncConnection.connect(self.conninfo, autocommit=True)

    def connect_first(self) -> psycopg.Connection[Any]:
        """Like `connect`, but raise ConfigError for a refusal that retrying cannot fix."""
        try:
            return self.connect()
        except psycopg.OperationalError as error:
            if _POOLER_OUTAGE in str(error) or not _CONFIG_MISTAKE.search(str(error)):
                raise
            raise ConfigError(
                f"{self.name} cannot be used: {reason(error)}. Check the user, the password and "
                "the database's name in storage.database_url; the database must already exist."
            ) from None

    def _check(self, info: psycopg.ConnectionInfo) -> None:
        if (version := info.server_version // 10_000) < OLDEST_VERSION:
            raise ConfigError(
                f"{self.name} runs version {version}. cornbot needs {OLDEST_VERSION} or later."
            )
        if (encoding := info.parameter_status("server_encoding")) != "UTF8":
            raise ConfigError(
                f"{self.name} stores text as {encoding}, which cannot hold every message. "
                "Create it again with: createdb --encoding=UTF8 --template=template0"
            )


def reason(error: psycopg.Error) -> str:
    """Return the error's main message, without the details, which may quote a row."""
    text = error.diag.message_primary or str(error).partition("\n")[0]
    return text.rpartition("FATAL:")[2].rpartition("failed: ")[2].strip().rstrip(".")
