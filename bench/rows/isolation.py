"""How long Bob waits for his answers while Alice or the operator gives the bot heavy work."""

import asyncio
import json
import sqlite3
from contextlib import closing
from functools import partial
from itertools import cycle
from random import Random
from statistics import median

from bench import corpus, measurements
from bench.figures import compare, p95, times
from cornbot.features.memory.index_database import FILE_NAME
from cornbot.matrix import long_text
from tests.media import samples
from tests.support.model import Reply, echo

BOBS_ROOMS, BOBS_MESSAGES = 8, 2000
USUAL_SAMPLES = 20
ANSWER_CHARS, CHARS_IN_A_CHUNK = 300_000, 100
# The default of `limits.document_chars` is 3,000,000, and that of `attachment_bytes` 25 MiB.
PDF_PAGES, LINES_ON_A_PAGE, TEXT_FILE_BYTES = 900, 40, 25_000_000
CONVERSATIONS, TURNS_IN_A_CONVERSATION = 1500, 10
WORDS_IN_A_QUESTION, WORDS_IN_AN_ANSWER = 20, 100
LONG_QUESTION = "Write all that you know"


class Bystander:
    """Asks one question after another, in several rooms so that no conversation grows long."""

    def __init__(self, model, bot, rooms, questions):
        self._model, self._bot, self._rooms, self._questions = model, bot, cycle(rooms), questions

    async def latency(self):
        question, earlier = next(self._questions), len(self._model.requests)
        # A short pause leaves few moments at which the bot could stall unnoticed.
        taken = await measurements.latency(
            next(self._rooms), self._bot, question, pause=measurements.PAUSE
        )
        [request] = [each for each in self._model.requests[earlier:] if each.question == question]
        assert corpus.has_recalled(request), "A turn went on without its memory."
        return taken

    async def usual(self, count):
        return [await self.latency() for _ in range(count)]

    async def during(self, work):
        """Return the latency of each question that was sent while `work` was running."""
        async with asyncio.TaskGroup() as tasks:
            working, taken = tasks.create_task(work), []
            while not working.done():
                taken.append(await self.latency())
        return taken


async def isolation(testbed, size):
    alice, bob = await testbed.person("alice"), await testbed.person("bob")
    operators = {"operators": [alice.user_id, bob.user_id]}
    bot = await testbed.bot(alice, {"memory": {"default": "on"}, "access": operators})
    room, bobs_rooms = await alice.room(bot), [await bob.room(bot) for _ in range(BOBS_ROOMS)]
    written = corpus.write_archives(bot.vault, [bobs_rooms[0].id], [bob.user_id], BOBS_MESSAGES)
    await measurements.run_command(bot, "reindex")
    bystander = Bystander(testbed.model, bot, bobs_rooms, corpus.questions(written))
    await bystander.usual(BOBS_ROOMS)

    scale, random = min(size, 1), Random(0)
    answer = _markdown(random, times(ANSWER_CHARS, scale))
    chunks = [answer[at : at + CHARS_IN_A_CHUNK] for at in range(0, len(answer), CHARS_IN_A_CHUNK)]
    long_reply = Reply(*chunks, pace=0.001)
    testbed.model.default = lambda r: long_reply if r.question == LONG_QUESTION else echo(r)
    documents = await _upload_documents(room, random, scale)
    export = testbed.folder / "conversations.json"
    messages = _write_export(export, random, times(CONVERSATIONS, scale))

    for name, rounds in [
        ("a large answer", [partial(_large_answer, room)] * times(3, size)),
        ("a large document", [partial(_read, room, each) for each in documents] * times(2, size)),
        ("an import", [partial(_import, bot, room, export, messages)]),
        ("a reindex", [partial(measurements.run_command, bot, "reindex")]),
    ]:
        count = max(times(USUAL_SAMPLES / len(rounds), size), 3)
        usual, disturbed = await bystander.usual(count), []
        for work in rounds:
            disturbed += await bystander.during(work())
            usual += await bystander.usual(count)
        for by, label in [(median, "median"), (p95, "p95")]:
            title = f"Another room during {name}, {label}"
            yield compare(title, disturbed, "usual", usual, goal=2, by=by)


async def _large_answer(room):
    thread = await room.thread()
    await thread.say(LONG_QUESTION)
    await thread.wait_for(lambda message: message.text == long_text.FILE_NAME or _is_last(message))


def _is_last(message):
    return message.mark.get("final") and message.text.endswith("The end.")


async def _read(room, document):
    thread = await room.thread()
    question = await thread.say("What does this say?", **document)
    answer = await thread.wait_for(lambda m: m.answers(question) and m.mark["kind"] == "answer")
    assert "could not be read" not in answer.text, answer.text


async def _import(bot, room, export, messages):
    """The work is over once the daemon has indexed what the command wrote."""

    def indexed():
        with closing(sqlite3.connect(bot.state / FILE_NAME, timeout=60)) as index:
            sql = "SELECT TOTAL(passage_count) FROM groups WHERE room = ?"
            return index.execute(sql, [room.id]).fetchone()[0]

    before = await asyncio.to_thread(indexed)
    output = await measurements.run_command(bot, "import", "--room", room.id, export)
    assert f"Imported {messages:,} messages" in output, output
    async with asyncio.timeout(measurements.LONGEST_COMMAND_S):
        while await asyncio.to_thread(indexed) < before + messages:
            await asyncio.sleep(0.2)


def _markdown(random, chars):
    """Headings, prose, lists, tables and code, as a model writes them."""
    words, text = partial(corpus.sentence, random), ""
    while len(text) < chars:
        text += f"## {words(3)}\n\n{words(30)} **{words(2)}** {words(20)}, `{words(1)}`.\n\n"
        text += "".join(f"- {words(8)}\n" for _ in range(4)) + "\n| a | b |\n|---|---|\n"
        text += "".join(f"| {words(2)} | {words(4)} |\n" for _ in range(4))
        text += f"\n```python\n{words(6)}\n{words(6)}\n```\n\n"
    return f"{text}The end."


async def _upload_documents(room, random, scale):
    """Return the content of a message for each. The upload is only the homeserver's work."""
    pages = [
        ") Tj 0 -14 Td (".join(corpus.sentence(random, 10) for _ in range(LINES_ON_A_PAGE))
        for _ in range(times(PDF_PAGES, scale))
    ]
    lines = "".join(f"{corpus.sentence(random, 10)} é\n" for _ in range(5000)).encode()
    files = [
        ("book.pdf", "application/pdf", samples.pdf(*pages)),
        ("log.txt", "text/plain", lines * max(int(TEXT_FILE_BYTES * scale / len(lines)), 1)),
    ]
    return [
        {"msgtype": "m.file", "filename": name, **await room.store_media(data, media_type)}
        for name, media_type, data in files
    ]


def _write_export(file, random, count):
    """Write a ChatGPT export of this many conversations, and return the number of its messages."""

    def conversation(number):
        nodes, at = {}, 1_700_000_000 + number * 3000
        turn = [("user", WORDS_IN_A_QUESTION), ("assistant", WORDS_IN_AN_ANSWER)]
        for place, (role, length) in enumerate(turn * TURNS_IN_A_CONVERSATION):
            content = {"content_type": "text", "parts": [corpus.sentence(random, length)]}
            message = {"author": {"role": role}, "create_time": at + place, "content": content}
            nodes[str(place)] = {"parent": str(place - 1), "message": message}
        return {"id": str(number), "title": "A chat", "current_node": str(place), "mapping": nodes}

    file.write_text(json.dumps([conversation(number) for number in range(count)]))
    return count * TURNS_IN_A_CONVERSATION * 2
