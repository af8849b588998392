"""Measure how much of the evidence for a question memory puts into the model's request.

Each history is filed as the archives of one room. Each question is then asked in a new thread of
that room, on a real Synapse, and a scripted model records what it is sent. This measures retrieval,
not the quality of answers. docs/memory-benchmark.md describes the data's format.
"""

import asyncio
import gzip
import json
import os
import re
import statistics
import sys
from functools import partial
from itertools import chain
from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress

from bench.testbed import start_testbed
from cornbot.core.iso_times import iso, parse_time
from cornbot.features.archive.archive_format import Block
from cornbot.features.archive.paths import archive_path
from cornbot.features.archive.vault import NewArchive, Vault
from tests.support.bot import ENVIRONMENT

CHARS = 6000
SEARCHES = {
    "words": {},
    "minilm": {"embeddings": {"provider": "local", "name": "Xenova/all-MiniLM-L6-v2"}},
}
TITLES = {"words": "By words", "minilm": "With all-MiniLM-L6-v2"}
ANSWER_S = 120


def load(path):
    """Return the histories, each question with the `texts` of its evidence."""
    try:
        data = path.read_bytes()
        histories = json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)
        for history in histories:
            conversations = history["conversations"]
            texts = {m["id"]: m["text"] for each in conversations for m in each["messages"]}
            if not history["questions"] or not all(q["evidence"] for q in history["questions"]):
                raise ValueError(f"{history['name']} needs questions, each with evidence")
            if not all(parse_time(each["started"]) for each in conversations):
                raise ValueError(f"{history['name']} has a `started` that is not ISO 8601")
            for question in history["questions"]:
                question["texts"] = [texts[each].strip() for each in question["evidence"]]
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        raise click.ClickException(
            f"Cannot use {path}: {error!r}. docs/memory-benchmark.md describes the format."
        ) from None
    return histories


def archives_of(history, room, server):
    """One archive for each conversation. The data has no times of messages, so each takes 1 s."""
    for number, conversation in enumerate(history["conversations"]):
        started, blocks = parse_time(conversation["started"]), []
        for position, message in enumerate(conversation["messages"]):
            sender = "@" + re.sub(r"\W+", "_", message["speaker"].lower()) + f":{server}"
            ids = (f"${room[1:9]}-{number}-{position}",)
            blocks.append(Block(ids, sender, started + position, message["text"], sender))
        fields = {"started": iso(started), "room": room}
        yield NewArchive(archive_path(room, str(number), started), fields, blocks)


def score(question, request_text):
    """Return the percentage of the question's evidence whose full text is in the request."""
    return 100 * statistics.mean(text in request_text for text in question["texts"])


async def reindex(bot):
    """`Bot.cli` would give up before a large history is embedded."""
    command = ["-m", "cornbot", "reindex", "--config", bot.config_file]
    environment = {**os.environ, **ENVIRONMENT}
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, env=environment, stdout=sys.stderr
    )
    if await process.wait():
        raise click.ClickException("`cornbot reindex` failed.")


async def ask_all(model, room, questions, at_once, advance):
    """Ask each question in a thread of its own, and return the scores."""
    slots = asyncio.Semaphore(at_once)
    model.requests.clear()

    async def ask(question):
        text = question["question"].strip()
        async with slots:
            await room.say(text)
            request = await model.until(
                lambda: next((r for r in reversed(model.requests) if r.question == text), None),
                ANSWER_S,
            )
        model.requests.remove(request)
        advance()
        return score(question, request.text)

    return await asyncio.gather(*map(ask, questions))


async def measure(histories, searches, at_once):
    """Return the scores of each history's questions, for each kind of search."""
    results = {}
    async with start_testbed() as testbed:
        testbed.model.default = "Noted."
        # One person for each room, since a person's messages follow them into their other rooms.
        people = [await testbed.person("asker") for _ in histories]
        config = {
            "access": {"operators": [person.user_id for person in people]},
            # Synapse is the slowest part. Each question opens its thread, which saves an event.
            "chat": {"stream": False, "auto_thread": True},
            "memory": {"default": "read", "chars": CHARS},
        }
        bot = await testbed.bot(people[0], config)
        rooms = [await person.room(bot) for person in people]
        server = bot.user_id.partition(":")[2]
        for history, room in zip(histories, rooms, strict=True):
            Vault(bot.vault).write_all(archives_of(history, room.id, server))
        for search in searches:
            await bot.stop()
            bot.configure({"memory": SEARCHES[search]})
            await reindex(bot)
            await bot.start()
            with Progress(console=Console(stderr=True), transient=True) as bar:
                task = bar.add_task(search, total=sum(len(h["questions"]) for h in histories))
                advance = partial(bar.advance, task)
                results[search] = [
                    await ask_all(testbed.model, room, history["questions"], at_once, advance)
                    for history, room in zip(histories, rooms, strict=True)
                ]
            # A search that takes too long is skipped, which lowers the score on a busy machine.
            if problems := re.findall(r"(?:WARNING|ERROR) .*memory.*", bot.process.output()):
                click.echo(f"Memory logged {len(problems)} problems: {problems[0]}", err=True)
    return results


def table(histories, results):
    def row(name, columns):
        means = (f"{statistics.mean(scores):.1f}" for scores in columns)
        return [name, str(len(columns[0])), *means]

    rows = [["History", "Questions", *(TITLES[search] for search in results)]]
    rows.append(["---"] * len(rows[0]))
    for number, history in enumerate(histories):
        rows.append(row(history["name"], [scores[number] for scores in results.values()]))
    rows.append(row("All", [list(chain(*scores)) for scores in results.values()]))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


@click.command()
@click.argument("data", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(list(SEARCHES)), help="Measure one kind of search.")
@click.option("--at-once", type=click.IntRange(1), default=4, help="Threads asked at a time.")
def main(data, only, at_once):
    """Print the score of each history in DATA, and of all its questions together."""
    histories = load(data)
    print(table(histories, asyncio.run(measure(histories, [only] if only else SEARCHES, at_once))))


if __name__ == "__main__":
    main()
