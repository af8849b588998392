"""A proxy that counts the round trips between cornbot and PostgreSQL."""

import asyncio
from contextlib import suppress

from psycopg.conninfo import conninfo_to_dict


class RoundTripCounter:
    """Connect to `url`. A round trip begins whenever a client sends again after an answer."""

    def __init__(self, url):
        self._target = url
        self.reset()

    def reset(self):
        self.trips = []
        """The SQL of each round trip's statements."""
        self.under_lock = 0
        """How many of them began while their connection held the write lock."""

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"postgresql://{{user}}:{{password}}@127.0.0.1:{port}/{{dbname}}".format_map(
            conninfo_to_dict(self._target)
        )
        self.url += "?sslmode=disable&gssencmode=disable"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, client_in, client_out):
        port = conninfo_to_dict(self._target)["port"]
        server_in, server_out = await asyncio.open_connection("127.0.0.1", port)
        answered, locked, prepared = True, False, {}

        async def pass_answers():
            nonlocal answered
            with suppress(ConnectionError):
                while data := await server_in.read(65536):
                    answered = True
                    client_out.write(data)
            client_out.close()

        answering = asyncio.create_task(pass_answers())
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            # The first message has no type.
            length = await client_in.readexactly(4)
            server_out.write(length + await client_in.readexactly(int.from_bytes(length) - 4))
            while head := await client_in.readexactly(5):
                body = await client_in.readexactly(int.from_bytes(head[1:]) - 4)
                if answered:
                    answered, trip = False, []
                    self.trips.append(trip)
                    self.under_lock += locked
                if sql := _statement(head[:1], body, prepared):
                    trip.append(sql)
                    locked = "pg_advisory_xact_lock" in sql or locked
                    locked = locked and not sql.endswith(("COMMIT", "ROLLBACK"))
                server_out.write(head + body)
        server_out.close()
        await answering


def _statement(kind, body, prepared):
    """Return the SQL that a message runs, if it runs any."""
    first, second, *_ = [*body.split(b"\0", 2), b""]
    if kind == b"P":
        prepared[first] = second.decode()
    return {b"Q": first.decode(errors="replace"), b"B": prepared.get(second)}.get(kind)
