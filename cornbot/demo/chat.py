"""A small Matrix client for the terminal, in which every conversation is a thread."""

import asyncio
import json
import secrets
from dataclasses import dataclass

from cornbot.core.errors import MatrixError
from cornbot.core.ids import Json
from cornbot.demo.terminal_io import Terminal
from cornbot.matrix.client import Client
from cornbot.matrix.event_metadata import KEY as METADATA_KEY

HELP = """\
  /thread [TEXT]   start a new thread        /threads   list them
  /switch N        go back to thread N       /quit      leave, and delete the homeserver
  /help            the bot's own commands    Ctrl-C     stop an answer"""


@dataclass
class Thread:
    root: str
    title: str


class Chat:
    """The chat in one room. Run `read_input` and `show_answers` side by side."""

    def __init__(self, client: Client, room_id: str, bot: str, terminal: Terminal) -> None:
        self._client, self._room_id, self._bot, self._terminal = client, room_id, bot, terminal
        self._threads: list[Thread] = []
        # An index into `_threads`. `len(_threads)` means that the next message opens a new thread.
        self._current = 0
        # The event ids of the current question and of any /stop that followed it. The bot replies
        # to only one of these events.
        self._unanswered: set[str] = set()
        self._synced = asyncio.Condition()
        self.can_stop_answer = False

    async def read_input(self) -> None:
        """Read lines and wait for each one's answer, until /quit or the end of the input."""
        self._terminal.print(HELP + "\n")
        while (line := await self._terminal.read(f"thread {self._current + 1}> ")) is not None:
            command, _, rest = line.partition(" ")
            match command.lower():
                case "":
                    pass
                case "/quit" | "/exit":
                    return
                case "/threads":
                    self._list_threads()
                case "/switch":
                    self._switch(rest.strip())
                case "/thread":
                    self._current = len(self._threads)
                    if rest.strip():
                        await self._ask(rest.strip())
                case _:
                    await self._ask(line)

    async def show_answers(self) -> None:
        """Show what the bot sends to the room, for ever."""
        since = None
        sync_filter = json.dumps({"room": {"rooms": [self._room_id], "timeline": {"limit": 100}}})
        while True:
            query = {"since": since, "filter": sync_filter, "timeout": "25000"}
            sync = await self._client.request_with_retry("GET", "sync", query=query, timeout=60)
            since = sync["next_batch"]
            room = sync.get("rooms", {}).get("join", {}).get(self._room_id, {})
            async with self._synced:
                for event in room.get("timeline", {}).get("events", []):
                    if event["sender"] == self._bot and event["type"] == "m.room.message":
                        self._show(event["content"].get("m.new_content", event["content"]))
                self._synced.notify_all()

    async def stop_answer(self) -> None:
        async with self._synced:
            if self._unanswered:
                self._unanswered.add(await self._send("/stop"))

    async def _ask(self, text: str) -> None:
        self.can_stop_answer = True
        self._terminal.draft("")
        try:
            # Hold the lock, so that a quick answer is not shown before its thread is in the list.
            async with self._synced:
                event_id = await self._send(text)
                if self._current == len(self._threads):
                    self._threads.append(Thread(event_id, text))
                self._unanswered.add(event_id)
                await self._synced.wait_for(lambda: not self._unanswered)
        except MatrixError as error:
            self._terminal.print(f"That was not sent: {error}")
        finally:
            self.can_stop_answer = False
            self._terminal.end_draft()

    async def _send(self, text: str) -> str:
        content: Json = {"msgtype": "m.text", "body": text}
        if self._current < len(self._threads):
            root = self._threads[self._current].root
            content["m.relates_to"] = {
                "rel_type": "m.thread",
                "event_id": root,
                "is_falling_back": True,
                "m.in_reply_to": {"event_id": root},
            }
        path = "rooms", self._room_id, "send", "m.room.message", secrets.token_hex(8)
        return str((await self._client.request_with_retry("PUT", *path, body=content))["event_id"])

    def _show(self, content: Json) -> None:
        metadata, text = content.get(METADATA_KEY, {}), content.get("body", "")
        roots = [thread.root for thread in self._threads]
        root = metadata.get("thread")
        label = f"cornbot, in thread {roots.index(root) + 1}" if root in roots else "cornbot"
        if metadata.get("kind") == "status" or not metadata.get("final", True):
            if self._unanswered:
                self._terminal.draft(label, text)
            return
        self._terminal.end_draft()
        self._terminal.show(label, text, notice=content.get("msgtype") == "m.notice")
        inputs = metadata.get("inputs", ())
        # An answer outside any thread means that the message was one of the bot's commands. A
        # command opens no thread, so remove the thread that `_ask` added for it.
        if not root and roots and roots[-1] in inputs:
            self._threads.pop()
        if self._unanswered.intersection(inputs):
            self._unanswered.clear()

    def _list_threads(self) -> None:
        for index, thread in enumerate(self._threads):
            here = "*" if index == self._current else " "
            self._terminal.print(f"{here} {index + 1}  {thread.title[:70]}")
        if not self._threads:
            self._terminal.print("No threads yet. Your first message opens one.")

    def _switch(self, number: str) -> None:
        numbers = [str(index + 1) for index in range(len(self._threads))]
        if number in numbers:
            self._current = numbers.index(number)
        else:
            self._terminal.print("/switch takes a thread's number, as /threads lists them:")
            self._list_threads()
