"""A room or a thread, as one person takes part in it."""

import secrets
import time

from tests.support.timeline import shown
from tests.support.waiting import DEADLINE


class Conversation:
    """Methods that send return the event id. Those that take an event take its id or `Message`."""

    room: "Room"
    root = None

    async def say(self, text, *, mention=None, reply_to=None, **content):
        """`mention` is a bot, a person or a user id. Other keywords go into the content."""
        content = {"msgtype": "m.text", "body": text, **content}
        if mention:
            content["m.mentions"] = {"user_ids": [user_id_of(mention)]}
        relation = {}
        if self.root:
            relation = {"rel_type": "m.thread", "event_id": self.root}
            relation["is_falling_back"] = not reply_to
        if reply_to or self.root:
            relation["m.in_reply_to"] = {"event_id": event_id_of(reply_to or self.root)}
            content["m.relates_to"] = relation
        return await self.room.send("m.room.message", content)

    async def ask(self, text, **how):
        """Say it, and return the bot's final `Message` for it: an answer, or a notice."""
        return await self.answer_to(await self.say(text, **how))

    async def upload(self, data, name, media_type, *, caption=None, **content):
        """Send a file, as m.image, m.audio or m.file according to its type."""
        kind = media_type.partition("/")[0]
        content = {
            "msgtype": f"m.{kind}" if kind in ("image", "audio", "video") else "m.file",
            "filename": name,
            "info": {"mimetype": media_type, "size": len(data)},
            **await self.room.store_media(data, media_type),
            **content,
        }
        return await self.say(caption or name, **content)

    async def edit(self, event, text, **content):
        new = {"msgtype": "m.text", "body": text, **content}
        relation = {"rel_type": "m.replace", "event_id": event_id_of(event)}
        edit = {**new, "body": f"* {text}", "m.new_content": new, "m.relates_to": relation}
        return await self.room.send("m.room.message", edit)

    async def react(self, event, key):
        relation = {"rel_type": "m.annotation", "event_id": event_id_of(event), "key": key}
        return await self.room.send("m.reaction", {"m.relates_to": relation}, clear=True)

    async def redact(self, event):
        path = "redact", event_id_of(event), secrets.token_hex(8)
        return (await self.room.request("PUT", *path))["event_id"]

    async def messages(self, sender=None):
        """What a client shows here now, oldest first. A room's include its threads'."""
        await self.room.catch_up()
        return [m for m in self.seen() if not sender or m.sender == user_id_of(sender)]

    async def answers_to(self, event):
        """Every final message for `event` now in the room, to check that there is just one."""
        return [m for m in await self.room.messages() if m.answers(event_id_of(event))]

    async def answer_to(self, event, timeout=DEADLINE):
        return await self.room.wait_for(lambda m: m.answers(event_id_of(event)), timeout)

    async def wait_for(self, matches, timeout=DEADLINE):
        """The first `Message` here, old or new, for which `matches(message)` is true."""
        try:
            return await self.room.person.until(
                lambda: next(filter(matches, self.seen()), None), timeout
            )
        except TimeoutError:
            lines = [f"  {m.sender}: {m.text[:200]!r} {m.mark}" for m in self.room.seen()[-20:]]
            locked = sum(e["type"] == "m.room.encrypted" for e in self.room.seen_events())
            raise AssertionError(
                f"no such message after {timeout} s, and {locked} events cannot be decrypted."
                " The room shows:\n" + "\n".join(lines)
            ) from None

    def seen(self):
        """The messages that have reached this person so far."""
        return [m for m in shown(self.room.seen_events()) if not self.root or m.thread == self.root]


class Thread(Conversation):
    def __init__(self, room, root):
        self.room, self.root = room, root

    def seen_by(self, person):
        return Thread(self.room.seen_by(person), self.root)


class Room(Conversation):
    def __init__(self, person, room_id):
        self.person, self.id, self.room = person, room_id, self
        self._encrypted = None

    def seen_by(self, person):
        return Room(person, self.id)

    async def thread(self, first=None):
        """Open a thread on a notice, which the bot leaves unanswered, and ask `first` in it."""
        # Equal events that are sent in the same millisecond get one id.
        root = await self.say("A new thread", msgtype="m.notice", nonce=secrets.token_hex(8))
        thread = self.thread_from(root)
        if first:
            await thread.ask(first)
        return thread

    def thread_from(self, root):
        return Thread(self, event_id_of(root))

    async def invite(self, guest):
        """A `Person` joins, a running `Bot` is waited for, and a user id is only invited."""
        await self.request("POST", "invite", body={"user_id": user_id_of(guest)})
        if isinstance(guest, type(self.person)):
            await guest.join(self)
        elif getattr(guest, "running", False):
            await self.wait_for_member(guest)

    async def wait_for_member(self, who, membership="join"):
        user_id = user_id_of(who)

        def has_it():
            changes = [
                event["content"].get("membership")
                for event in self.seen_events()
                if event["type"] == "m.room.member" and event["state_key"] == user_id
            ]
            return changes[-1:] == [membership]

        try:
            await self.person.until(has_it)
        except TimeoutError:
            raise AssertionError(f"{user_id} never got to {membership!r} in {self.id}") from None

    async def members(self):
        """Each user's membership."""
        chunk = (await self.request("GET", "members"))["chunk"]
        return {event["state_key"]: event["content"]["membership"] for event in chunk}

    async def leave(self):
        await self.request("POST", "leave")

    async def set_state(self, event_type, content, key=""):
        self._encrypted = None
        return (await self.request("PUT", "state", event_type, key, body=content))["event_id"]

    async def state(self, event_type, key=""):
        """The content, or None."""
        try:
            return await self.request("GET", "state", event_type, key)
        except AssertionError as refusal:
            if getattr(refusal, "status", None) != 404:
                raise
            return None

    async def set_power(self, who, level):
        levels = await self.state("m.room.power_levels")
        levels.setdefault("users", {})[user_id_of(who)] = level
        await self.set_state("m.room.power_levels", levels)

    async def send(self, event_type, content, *, clear=False):
        """Send any event. `clear` leaves it unencrypted even in an encrypted room."""
        if not clear and await self._is_encrypted():
            await self.person.enable_encryption()
            await self.catch_up()
            event_type, content = await self.person.encryption.encrypt(self.id, event_type, content)
        began = time.monotonic()
        sent = await self.request("PUT", "send", event_type, secrets.token_hex(8), body=content)
        self.person.sent_at[sent["event_id"]] = began
        return sent["event_id"]

    async def store_media(self, data, media_type):
        """Upload, and return the "url" or "file" part of a message."""
        keys = None
        if await self._is_encrypted():
            from nio.crypto import encrypt_attachment

            data, keys = encrypt_attachment(data)
            media_type = "application/octet-stream"
        stored = await self.person.request(
            "POST", "upload", api="media/v3", data=data, headers={"Content-Type": media_type}
        )
        url = stored["content_uri"]
        return {"file": {**keys, "url": url}} if keys else {"url": url}

    async def events(self):
        """Every event now in the room, oldest first. A decrypted one has its original in "wire"."""
        await self.catch_up()
        return self.seen_events()

    def seen_events(self):
        events, encryption = self.person.timelines.get(self.id, {}), self.person.encryption
        if encryption:
            for event_id, event in events.items():
                if event["type"] == "m.room.encrypted":
                    events[event_id] = encryption.decrypt(self.id, event) or event
        return list(events.values())

    async def catch_up(self):
        newest = await self.request("GET", "messages", query={"dir": "b", "limit": "1"})
        for event in newest["chunk"]:
            await self.person.until(
                lambda event=event: event["event_id"] in self.person.timelines.get(self.id, {})
            )

    async def request(self, method, *path, **how):
        return await self.person.request(method, "rooms", self.id, *path, **how)

    async def _is_encrypted(self):
        if self._encrypted is None:
            self._encrypted = bool(await self.state("m.room.encryption"))
        return self._encrypted


def user_id_of(who):
    return getattr(who, "user_id", who)


def event_id_of(event):
    return getattr(event, "event_id", event)
