"""Proxies that make Synapse answer as Continuwuity, Tuwunel or Dendrite would.

These are imitations, written from each server's source at the commit that its class names. They
change the parts of the client API that cornbot depends on, and Synapse does all the rest. Each
is a `Proxy`, so it records requests and takes faults.

    @pytest.mark.parametrize("imitated", IMITATIONS)     one test, under each
    CORNBOT_TEST_HOMESERVER=tuwunel pytest tests/e2e     any test, under one

The `proxy` fixture is then the imitation. Only bots go through it; people talk to Synapse.
"""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from urllib.parse import unquote

from aiohttp import web
from yarl import URL

from tests.support.proxy import Proxy, hang_up

ROOM = r"/_matrix/client/\w+/rooms/[^/]+"
READS_EVENTS = re.compile(rf"GET (/_matrix/client/\w+/sync|{ROOM}/(messages|(event|context)/.+))$")
RELATIONS = re.compile(rf"GET {ROOM}/relations/(?P<parent>[^/]+)(/(?P<kind>[^/]+))?")
TRANSACTION = re.compile(rf"PUT ({ROOM}/(send|redact)|/_matrix/client/\w+/sendToDevice)/[^/]+/.+")
LAST_PAGE = "last-page"


class RefusedError(Exception):
    def __init__(self, status, body):
        self.status, self.body = status, body


@dataclass(frozen=True)
class Call:
    """A request on its way to Synapse. `path` is still percent-encoded."""

    method: str
    path: str
    query: dict
    authorization: str
    body: bytes

    @property
    def line(self):
        return f"{self.method} {self.path}"

    @property
    def backwards(self):
        return self.query.get("dir", "b") == "b"

    def changed(self, **changes):
        """The same with other query parameters. None removes one; `start` stands for `from`."""
        if "start" in changes:
            changes["from"] = changes.pop("start")
        query = {**self.query, **changes}
        return replace(self, query={k: str(v) for k, v in query.items() if v is not None})

    def limited(self, default, most):
        return self.changed(limit=min(int(self.query.get("limit", default)), most))


class Imitation(Proxy):
    """Sends each request to the method that imitates its endpoint, if there is one."""

    def __init__(self, target):
        super().__init__(target)
        self.backfilled = set()
        """Ids of the events that count as fetched from another server, after the fact."""

    async def messages(self, call):
        raise NotImplementedError

    async def relations(self, call, parent, kind):
        raise NotImplementedError

    def adjust(self, event):
        """Change an event in place, wherever it is served."""

    def handler(self, call):
        """The coroutine that makes the answer, or None to pass the request on unchanged."""
        if found := RELATIONS.match(call.line):
            return self.relations(call, unquote(found["parent"]), found["kind"])
        if READS_EVENTS.match(call.line):
            return self.messages(call) if call.path.endswith("/messages") else self.ask(call)
        return None

    async def ask(self, call):
        """Synapse's answer. Raises RefusedError for any status but 200."""
        url = URL(self.target + call.path, encoded=True).with_query(call.query)
        headers = {"Authorization": call.authorization} if call.authorization else {}
        async with self._http.request(
            call.method, url, headers=headers, data=call.body or None
        ) as answer:
            body = json.loads(await answer.read())
        if answer.status != 200:
            raise RefusedError(answer.status, body)
        return body

    async def _forward(self, incoming, request, fault):
        authorization = incoming.headers.get("Authorization", "")
        path = incoming.rel_url.raw_path
        work = self.handler(Call(request.method, path, request.query, authorization, request.body))
        if work is None:
            return await super()._forward(incoming, request, fault)
        try:
            request.status, body = 200, await work
        except RefusedError as refusal:
            request.status, body = refusal.status, refusal.body
        if fault.lose_response:
            return hang_up(incoming)
        for event in _events_in(body):
            self.adjust(event)
        data = json.dumps(body).encode()
        response = web.StreamResponse(status=request.status)
        response.content_type, response.content_length = "application/json", len(data)
        await response.prepare(incoming)
        await response.write(data[: fault.cut_after])
        cut = fault.cut_after is not None and fault.cut_after <= len(data)
        return hang_up(incoming) if cut else response


class Conduit(Imitation):
    """What Continuwuity and Tuwunel have from their common ancestor."""

    most_messages = 100

    async def messages(self, call):
        # Paging stops only at an event whose position equals `to`. A sync token is a position in
        # a counter that all rooms, receipts and keys share, so it is rarely an event's.
        call = call.limited(10, self.most_messages).changed(to=None)
        page = await self.ask(call)
        # Hidden events do not count towards the limit, so only the last page is empty.
        while not page["chunk"] and "end" in page:
            page = await self.ask(call.changed(start=page["end"]))
        return page

    async def indexed_relations(self, call, parent):
        """A relation is indexed only if neither of its two events was backfilled."""
        page = await self.ask(call)
        if parent in self.backfilled:
            return {"chunk": []}
        page["chunk"] = [e for e in page["chunk"] if e["event_id"] not in self.backfilled]
        return page


class Continuwuity(Conduit):
    """At 090732358: src/api/client/{message,relations}.rs, src/service/rooms/pdu_metadata/."""

    async def relations(self, call, parent, kind):
        call = call.limited(30, 100).changed(to=None)
        # Even without `recurse` it goes one level down, so the edits of a thread's replies are
        # listed among those of its root, after them.
        deep = call if kind == "m.thread" else call.changed(recurse="true")
        page = await self.indexed_relations(deep, parent)
        page["chunk"].sort(key=lambda event: _parent_of(event) != parent)
        if len(page["chunk"]) < int(call.query["limit"]):
            page.pop("next_batch", None)
        elif call.backwards:
            # The token is that of the page's newest event, so the next page moves on by one.
            page["next_batch"] = (await self.ask(deep.changed(limit=1))).get("next_batch")
        return {name: value for name, value in page.items() if value is not None}

    def adjust(self, event):
        if event["event_id"] in self.backfilled:
            event.get("unsigned", {}).pop("m.relations", None)


class Tuwunel(Conduit):
    """At 5b3669144: src/api/client/{message,relations}.rs, with the default settings."""

    most_messages = 1000

    async def relations(self, call, parent, kind):
        if call.query.get("from") == LAST_PAGE:
            return {"chunk": []}
        page = await self.indexed_relations(call.limited(30, 100).changed(to=None), parent)
        if page["chunk"]:
            page.setdefault("next_batch", LAST_PAGE)
        return page

    def adjust(self, event):
        # `bundle_edit_relations` and `bundle_reference_relations` are off.
        bundles = event.get("unsigned", {}).get("m.relations", {})
        bundles.pop("m.replace", None)
        bundles.pop("m.reference", None)


class Dendrite(Imitation):
    """At 08cac1cc: syncapi/routing/, clientapi/routing/, internal/transactions/."""

    VERSIONS = ("r0.0.1", "r0.1.0", "r0.2.0", "r0.3.0", "r0.4.0", "r0.5.0", "r0.6.1")
    VERSIONS += ("v1.0", "v1.1", "v1.2")
    MISSING = re.compile(
        rf"\w+ ({ROOM}/(threads|timestamp_to_event)|/_matrix/client/\w+/(refresh|knock/.+))$"
    )
    NEEDS_BODY = re.compile(
        rf"(POST|PUT) ({ROOM}/(invite|kick|ban|unban|upgrade|(send|state|redact|typing)/.+)"
        r"|/_matrix/client/\w+/(createRoom|keys/.+|room_keys/.+|sendToDevice/.+))$"
    )

    def __init__(self, target):
        super().__init__(target)
        self._generation = 0

    def forget_transactions(self):
        """As at a restart, or 30 to 60 minutes after a send: the ids are kept in memory."""
        self._generation += 1

    def handler(self, call):
        if self.MISSING.match(call.line):
            return _refuse(404, "M_UNRECOGNIZED", "Unrecognized request")
        if self.NEEDS_BODY.match(call.line) and not call.body:
            return _refuse(400, "M_BAD_JSON", "The request body is not JSON")
        if call.line == "GET /_matrix/client/versions":
            return self._versions()
        if TRANSACTION.match(call.line):
            # Its ids are also kept for each access token, where Synapse's are for each device.
            scope = hashlib.sha256(f"{self._generation} {call.authorization}".encode())
            return self.ask(replace(call, path=f"{call.path}~{scope.hexdigest()[:8]}"))
        return super().handler(call)

    async def messages(self, call):
        wanted = json.loads(call.query.get("filter", "{}"))
        call = call.limited(10, 100).changed(filter=None)
        page = await self.ask(call)
        skipped = []
        if call.backwards and "to" in call.query:
            # A sync token is moved forward to the room's next event, which is then left out.
            first = call.changed(dir="f", start=call.query["to"], to=None, limit=1)
            skipped = [event["event_id"] for event in (await self.ask(first))["chunk"]]
        # The filter is applied after the limit, and a page that it empties has no `end`.
        page["chunk"] = [
            event
            for event in page["chunk"]
            if event["event_id"] not in skipped and _passes(event, wanted)
        ]
        if not page["chunk"]:
            page.pop("end", None)
        return page

    async def relations(self, call, parent, kind):
        return await self.ask(call.limited(50, 50).changed(recurse=None))

    def adjust(self, event):
        unsigned = event.get("unsigned", {})
        unsigned.pop("m.relations", None)
        unsigned.pop("age", None)
        if "transaction_id" in unsigned:
            unsigned["transaction_id"] = unsigned["transaction_id"].rpartition("~")[0]

    async def _versions(self):
        return {"versions": list(self.VERSIONS), "unstable_features": {}}


IMITATIONS = {"continuwuity": Continuwuity, "tuwunel": Tuwunel, "dendrite": Dendrite}


def proxy_for(target, imitated=None):
    """A proxy that is not started yet: a plain one, or the imitation of that name."""
    if imitated and imitated not in IMITATIONS:
        raise ValueError(f"{imitated!r} is not imitated. Choose from {', '.join(IMITATIONS)}.")
    return IMITATIONS[imitated](target) if imitated else Proxy(target)


async def _refuse(status, errcode, error):
    raise RefusedError(status, {"errcode": errcode, "error": error})


def _events_in(answer):
    """The room events in an answer, without looking inside any."""
    if isinstance(answer, dict) and isinstance(answer.get("event_id"), str) and "type" in answer:
        yield answer
    elif isinstance(answer, dict | list):
        for part in answer.values() if isinstance(answer, dict) else answer:
            yield from _events_in(part)


def _parent_of(event):
    return event["content"].get("m.relates_to", {}).get("event_id")


def _passes(event, wanted):
    return all(
        event[field] in wanted.get(f"{field}s", [event[field]])
        and event[field] not in wanted.get(f"not_{field}s", [])
        for field in ("type", "sender")
    )
