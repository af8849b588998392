"""`make fuzz`: the parsers, fed odd and huge input under caps on time and memory.

What each parser must return is tested beside it. Here it must only finish, and raise nothing but
its own error.
"""

import contextlib
import resource
import signal
import time

import click
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from cornbot.chat import message_parsing
from cornbot.core.envelope import BRAND, PROTOCOL_VERSION
from cornbot.core.errors import EnvelopeError
from cornbot.features.archive import archive_format
from cornbot.matrix import events
from cornbot.matrix.split_markdown import split
from cornbot.runtime.normalize_output import normalize

EVENT_CHARS = 65_536
MEMORY_BYTES = 512 * 2**20


def texts(*pieces):
    """A short run of these pieces, or one repeated until it fills an event.

    Repetition is what shows a regular expression or a loop to be quadratic.
    """
    piece = st.sampled_from([*pieces, " ", "\n", "\r\n", "\t", "a", "\0"]) | st.characters()
    run = st.lists(piece, max_size=4).map("".join)
    filled = st.builds(
        lambda head, unit, tail: head + unit * (EVENT_CHARS // len(unit)) + tail,
        *(run, run.filter(bool), run),
    )
    return st.lists(piece, max_size=30).map("".join) | filled


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
JSON = st.recursive(
    SCALARS | st.sampled_from([10**400, "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=5,
)


def shaped(**fields):
    """An object with these fields, and at times with anything in the place of one."""
    wrong = st.dictionaries(st.sampled_from(list(fields)), JSON, max_size=1)
    return st.builds(lambda good, bad: good | bad, st.fixed_dictionaries(fields), wrong)


BODY = texts(
    "> ", "<@a:b> ", "> <@", "* ", "<mx-reply>", "<a href=", '"https://matrix.to/#/', "@", "%40"
)
POINTER = {"event_id": st.just("$other")}
RELATION = shaped(
    rel_type=st.sampled_from(["m.thread", "m.replace", "m.annotation"]),
    **POINTER,
    **{"m.in_reply_to": shaped(**POINTER)},
)
MESSAGE = {"msgtype": st.just("m.text"), "body": BODY, "formatted_body": BODY}
EVENT = shaped(
    type=st.sampled_from(["m.room.message", "m.reaction", "m.room.redaction", "m.room.encrypted"]),
    event_id=st.just("$event"),
    sender=st.just("@kim:example.org"),
    origin_server_ts=st.integers(),
    unsigned=shaped(age=st.integers()),
    content=shaped(
        **MESSAGE,
        **{
            "m.relates_to": RELATION,
            "m.new_content": shaped(**MESSAGE),
            "m.mentions": shaped(user_ids=st.lists(JSON, max_size=2)),
            "ai.cornball.reply": shaped(
                txn=st.just("t"), kind=st.just("answer"), inputs=JSON, final=st.booleans()
            ),
        },
    ),
)
USAGE = shaped(prompt_tokens=st.integers(0), input_tokens=st.integers(0))
ENVELOPE = JSON | st.one_of(
    shaped(
        **{BRAND: st.just(PROTOCOL_VERSION)},
        event_type=st.just("text.delta"),
        payload=shaped(value=JSON),
        persistence=st.sampled_from(["transient", "durable"]),
        usage=USAGE,
        api_duration_ms=st.floats(0),
        text=texts(),
    ),
    shaped(
        type=st.sampled_from(["assistant", "result", "stream_event", "system"]),
        message=shaped(content=st.lists(shaped(type=st.just("text"), text=texts()), max_size=2)),
        event=shaped(delta=shaped(type=st.just("text_delta"), text=texts())),
        usage=USAGE,
        duration_api_ms=st.floats(0),
    ),
)


def parse_event(raw):
    with contextlib.suppress(events.Malformed):
        events.parse("!room", raw)


def parse_command(text):
    message_parsing.parse_text(
        text, message_parsing.names_of("@cornbot:example.org", "Corn Bot"), ["clear"]
    )


def parse_envelope(message):
    with contextlib.suppress(EnvelopeError):
        normalize(message)


def parse_archive(text):
    for whole in (text, f"---\n{text}\n---\n"):
        (
            archive_format.fields(whole),
            archive_format.ids_in(whole),
            archive_format.visible(archive_format.body(whole)),
        )
        archive_format.without(whole, "$event"), archive_format.tail(whole, 6000, whole=True)


ARCHIVE = texts(
    "---", "key:", '"', "'", "\\", "#", "<!--", " cornbot:", "begin", "end ", "$event", "-->"
)
REPLY = texts(
    "```", "`", "> ", "- ", "1. ", "*", "_", "[", "](", "<", "|", "-", "$", "&", "http://"
)
# name: (parser, input, the seconds of CPU time that one input may take)
TARGETS = {
    "events": (parse_event, EVENT, 0.5),
    "commands": (
        parse_command,
        texts("/", "!", "clear", "cornbot", "Corn Bot", "@", ":", ","),
        0.5,
    ),
    "envelopes": (parse_envelope, ENVELOPE, 0.5),
    "archives": (parse_archive, ARCHIVE, 0.5),
    "replies": (split, REPLY, 10),
}


def fuzz(parser, inputs, cap, examples, chosen_seed):
    """Returns the CPU time of the slowest input."""
    slowest = 0

    @seed(chosen_seed)
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(inputs)
    def attempt(value):
        nonlocal slowest
        began = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, cap)
        try:
            parser(value)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        slowest = max(slowest, time.process_time() - began)

    attempt()
    return slowest


def too_slow(*_):
    raise TimeoutError("the parser passed its cap on CPU time")


@click.command()
@click.argument("targets", nargs=-1, type=click.Choice(list(TARGETS)))
@click.option("--examples", type=click.IntRange(1), default=500, show_default=True)
@click.option("--seed", "chosen_seed", type=int, default=1, show_default=True)
def main(targets, examples, chosen_seed):
    """Fuzz every parser, or those named. The first failure ends the run, and shows its input."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, too_slow)
    for name in targets or TARGETS:
        slowest = fuzz(*TARGETS[name], examples, chosen_seed)
        print(f"{name}: {examples} inputs, the slowest {slowest * 1000:.0f} ms", flush=True)


if __name__ == "__main__":
    main()
