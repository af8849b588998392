"""`make fuzz`: the parsers, fed odd and huge input under caps on time and memory.

What each parser must return is tested beside it. Here it must only finish, and raise nothing but
its own error. The inputs are in `fuzz_inputs.py`.
"""

import asyncio
import gc
import resource
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.strategies import SearchStrategy

from bench import fuzz_inputs as inputs
from cornbot.chat import message_parsing
from cornbot.core.errors import EnvelopeError
from cornbot.core.executor_types import Model, Tool
from cornbot.features.archive import archive_format
from cornbot.features.imports.export_file import BadExport, read_export
from cornbot.features.memory import question_parsing, tokenizer
from cornbot.features.openai_api.chat_request import ChatRequest, read_conversation
from cornbot.features.reminders import schedule, time_zones
from cornbot.features.speech.spoken_text import to_spoken_text
from cornbot.features.web import conversation_links
from cornbot.features.webhooks.routes import NewMessage
from cornbot.features.workspaces import skill_file_parser
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.mcp import config as mcp_config
from cornbot.features.workspaces.mcp.tool_schemas import offered
from cornbot.matrix import events, sync_room_updates
from cornbot.matrix.render import escape_markdown, render
from cornbot.matrix.split_markdown import split
from cornbot.media.decoding import DecodingBudget
from cornbot.providers import (
    errors,
    strip_reasoning,
    tool_call_runner,
    tool_calls_in_text,
    tool_schemas,
)
from cornbot.route_types import ApiError, parse_body
from cornbot.runtime.normalize_output import normalize

MEMORY_BYTES = 512 * 2**20
JSON_DEPTH = 64
# Europe's clocks go forward that night.
NOW = datetime(2031, 3, 29, 23, 30, tzinfo=UTC)


@dataclass(frozen=True)
class Target:
    parser: Callable
    inputs: SearchStrategy
    own_error: type[Exception] | tuple = ()
    cap_s: float = 0.5
    """The CPU time that one input may take."""
    batch: int = 500
    """How many inputs one run of Hypothesis makes. It keeps them all in memory until it ends."""


def parse_command(text):
    message_parsing.parse_text(
        text, message_parsing.names_of("@cornbot:example.org", "Corn Bot"), ["clear"]
    )


def parse_archive(text):
    for whole in (text, f"---\n{text}\n---\n"):
        (
            archive_format.fields(whole),
            archive_format.ids_in(whole),
            archive_format.visible(archive_format.body(whole)),
        )
        archive_format.without(whole, "$event"), archive_format.tail(whole, 6000, whole=True)


def parse_sync(case):
    part, flags, gap = case
    update = sync_room_updates.RoomUpdate("!room", part, *flags)
    update.gap_start(inputs.BOT), sync_room_updates.inviter_of(part, inputs.BOT)
    sync_room_updates.deliveries_of(
        update, sync_room_updates.Timing(inputs.BOT, NOW.timestamp(), 86_400), gap
    )


def render_markdown(text):
    render(text), escape_markdown(text)


def parse_question(text):
    question_parsing.parse_search(text, NOW.date())
    question_parsing.parse_question("And that?", NOW.date(), text, text)


def index_message(text):
    for passage in tokenizer.split_passages(text):
        tokenizer.text_terms(passage), tokenizer.may_correct(passage)


def parse_links(text):
    known = conversation_links.KnownAddresses()
    known.add_typed(text)
    known.add_given(conversation_links.links_to_read(text))
    known.find(text)


def parse_schedule(case):
    text, zone, now = case[0], time_zones.find_zone(case[1]), NOW.timestamp()
    if ":" in text:
        schedule.describe(schedule.once_at(text, zone, now), None, zone)
    else:
        schedule.describe(schedule.first_repeat(text, zone, now), text, zone)


def parse_export(data):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        read_export(Path(file.name), inputs.BOT, max_bytes=2**24)


def parse_webhook(data):
    parse_body(data, NewMessage, JSON_DEPTH).as_json()


def parse_completion(data):
    request = parse_body(data, ChatRequest, JSON_DEPTH)
    asyncio.run(read_conversation(request, DecodingBudget(), "caller"))


def parse_call(text):
    tool = Tool("find", "", {"properties": {"query": {"type": "array"}}}, run=None)
    list(tool_call_runner.parse(tool_calls_in_text.parse(text, {"find": tool}), taken=()))


def parse_reasoning(case):
    text, size = case
    answer = strip_reasoning.ReasoningStripper()
    for start in range(0, len(text), size):
        answer.feed(text[start : start + size])
    answer.end(), answer.whole()


def parse_model_error(case):
    errors.rejected(Model("default", "openai", "any", api_key="sk-dummy"), *case)


def parse_mcp_config(text):
    for read in (mcp_config.launches, mcp_config.parse):
        read(text, {"HOME": "/home/kim"}, Path("/srv/notes"))


def parse_tool_schema(schema):
    for tool in offered("server", [("tool", "", schema)])[0]:
        tool_schemas.minimal_schema(tool_schemas.standard_schema(tool.parameters))


TARGETS = {
    "events": Target(partial(events.parse, "!room"), inputs.EVENT, events.Malformed),
    "syncs": Target(parse_sync, inputs.SYNC),
    "commands": Target(parse_command, inputs.COMMAND),
    "envelopes": Target(normalize, inputs.ENVELOPE, EnvelopeError),
    "archives": Target(parse_archive, inputs.ARCHIVE),
    "replies": Target(split, inputs.REPLY, cap_s=10),
    "markdown": Target(render_markdown, inputs.REPLY, cap_s=2),
    "speech": Target(to_spoken_text, inputs.REPLY, cap_s=2),
    "memory-queries": Target(parse_question, inputs.QUESTION),
    # The index has a thread of its own, and one Arabic ligature expands to 18 characters.
    "memory-index": Target(index_message, inputs.QUESTION, cap_s=5),
    "links": Target(parse_links, inputs.LINKS),
    "schedules": Target(parse_schedule, inputs.SCHEDULE, schedule.InvalidReminder),
    "imports": Target(parse_export, inputs.EXPORT, BadExport, batch=50),
    "webhooks": Target(parse_webhook, inputs.WEBHOOK | inputs.BAD_JSON, ApiError),
    "completions": Target(parse_completion, inputs.COMPLETION, ApiError),
    "tool-calls": Target(parse_call, inputs.CALL),
    "reasoning": Target(parse_reasoning, inputs.REASONING),
    "model-errors": Target(parse_model_error, inputs.MODEL_ERROR),
    "mcp-config": Target(parse_mcp_config, inputs.MCP_CONFIG, WorkspaceError),
    "tool-schemas": Target(parse_tool_schema, inputs.SCHEMA),
    "skills": Target(
        partial(skill_file_parser.parse, folder_name="skill"), inputs.SKILL, WorkspaceError
    ),
}


def fuzz(target, examples, chosen_seed):
    """Returns the CPU time of the slowest input, and how many inputs the parser refused."""
    slowest = refused = 0

    @seed(chosen_seed)
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(target.inputs)
    def attempt(value):
        nonlocal slowest, refused
        began = time.process_time()
        # The timer repeats, because an exception is lost if it lands in a garbage collection.
        signal.setitimer(signal.ITIMER_PROF, target.cap_s, 0.05)
        try:
            target.parser(value)
        except target.own_error:
            refused += 1
        except TooSlow as interrupt:
            raise TimeoutError("the parser passed its cap on CPU time") from interrupt
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        slowest = max(slowest, time.process_time() - began)

    attempt()
    return slowest, refused


class TooSlow(BaseException):
    """Not an Exception, which a parser could catch and report as a fault in its input."""


def too_slow(*_):
    raise TooSlow


@click.command()
@click.argument("targets", nargs=-1, type=click.Choice(list(TARGETS)))
@click.option("--examples", type=click.IntRange(1), default=500, show_default=True)
@click.option("--seed", "chosen_seed", type=int, default=1, show_default=True)
def main(targets, examples, chosen_seed):
    """Fuzz every parser, or those named. The first failure ends the run, and shows its input."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, too_slow)
    for name in targets or TARGETS:
        target, slowest, refused = TARGETS[name], 0, 0
        for done in range(0, examples, target.batch):
            size = min(target.batch, examples - done)
            took, turned_down = fuzz(target, size, chosen_seed + (done << 32))
            slowest, refused = max(slowest, took), refused + turned_down
            if size == target.batch:
                gc.collect()
        counts = f"{examples} inputs, {refused} refused"
        print(f"{name}: {counts}, the slowest {slowest * 1000:.0f} ms", flush=True)


if __name__ == "__main__":
    main()
