"""Single readings, in milliseconds and megabytes."""

import asyncio
import os
import re
import time
from pathlib import Path

from bench.testbed import FloorBot

# Between readings, so that what is left of one does not weigh on the next.
PAUSE = 0.05
# cornbot sends its read receipt a quarter of a second late.
RECEIPT_PAUSE = 0.28
LONGEST_COMMAND_S = 900


async def reply_to(conversation, bot, question, text):
    """When the bot's first message after `question` came to show `text`."""
    person, asked = conversation.room.person, conversation.room.person.sent_at[question]
    message = await conversation.wait_for(
        lambda m: (
            m.sender == bot.user_id and text in m.text and person.arrived_at[m.event_id] > asked
        )
    )
    newest = message.edits[-1] if message.edits else message.event
    return person.arrived_at[newest["event_id"]]


async def latency(conversation, bot, text="Are you there?", pause=RECEIPT_PAUSE):
    """From a message being sent until its sender's sync has the answer."""
    question = await conversation.say(text)
    visible = await reply_to(conversation, bot, question, "You said")
    await asyncio.sleep(PAUSE if isinstance(bot, FloorBot) else pause)
    return (visible - conversation.room.person.sent_at[question]) * 1000


async def cold_start(conversation, bot):
    """From starting the process until the answer to a waiting message is visible."""
    await bot.stop()
    question = await conversation.say("Are you back?")
    began = time.monotonic()
    await bot.start(wait=False)
    visible = await reply_to(conversation, bot, question, "You said")
    await bot.ready()
    return (visible - began) * 1000


async def bare_send(sender, reader):
    """One event with no bot involved: until it is accepted, and until another member has it."""
    event_id = await sender.say("A bare send")
    accepted = time.monotonic()
    await reader.until(lambda: event_id in reader.arrived_at)
    await asyncio.sleep(PAUSE)
    began = sender.person.sent_at[event_id]
    return (accepted - began) * 1000, (reader.arrived_at[event_id] - began) * 1000


async def run_command(bot, *arguments):
    """Run a subcommand of `cornbot` beside the daemon, and return its output."""
    finished = await bot.cli(*arguments, timeout=LONGEST_COMMAND_S)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def memory(bot, field="VmRSS"):
    """Resident memory, or another field of the process's status."""
    status = Path(f"/proc/{bot.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def cpu_ms(pid):
    """The CPU time of a process and of its children, living or ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    ticks = sum(map(int, fields[11:15]))
    return ticks * 1000 / os.sysconf("SC_CLK_TCK") + sum(map(cpu_ms, children))


async def interleaved(count, *readings):
    """`count` of each reading, taken alternately so that all meet the same machine."""
    samples = [[] for _ in readings]
    for round_number in range(count):
        order = list(zip(readings, samples, strict=True))
        for reading, taken in reversed(order) if round_number % 2 else order:
            taken.append(await reading())
    return samples
