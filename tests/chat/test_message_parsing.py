"""Names and commands in what people type."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.chat.message_parsing import ParsedMessage, names_of, parse_message, parse_text
from cornbot.matrix import events

BOT = "@cornbot:example.org"
NAMES = names_of(BOT, "Corn (bot)")
COMMANDS = {"clear", "help", "model"}


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("/clear", ParsedMessage("", False, "clear")),
        ("//CLEAR ", ParsedMessage("", False, "clear")),
        ("!model big one", ParsedMessage("big one", False, "model")),
        ("cornbot: clear", ParsedMessage("", True, "clear")),
        ("@cornbot:example.org /model big", ParsedMessage("big", True, "model")),
        ("Corn (bot), Help", ParsedMessage("", True, "help")),
        (
            "[Corn (bot)](https://matrix.to/#/@cornbot:example.org) clear",
            ParsedMessage("", True, "clear"),
        ),
        ("cornbot: help me pack", ParsedMessage("help me pack", True)),
        ("cornbot is great", ParsedMessage("cornbot is great", True)),
        ("cornbot?", ParsedMessage("cornbot?", True)),
        ("@[Corn (bot)] !clear", ParsedMessage("", True, "clear")),
        ("@[Corn (bot)] hello", ParsedMessage("hello", True)),
        ("!claer", ParsedMessage("!claer", unknown_command="claer")),
        ("/models", ParsedMessage("/models", unknown_command="models")),
        ("cornbot: !hlep me now", ParsedMessage("!hlep me now", True, unknown_command="hlep")),
        ("/models is a folder", ParsedMessage("/models is a folder")),
        ("!important do this", ParsedMessage("!important do this")),
        ("clear", ParsedMessage("clear")),
        ("/etc/hosts is empty", ParsedMessage("/etc/hosts is empty")),
        ("/clearly not", ParsedMessage("/clearly not")),
        ("cornbots: clear", ParsedMessage("cornbots: clear")),
        ("@cornbot:other.example clear", ParsedMessage("@cornbot:other.example clear")),
    ],
)
def test_what_is_understood(typed, said):
    assert parse_text(typed, NAMES, COMMANDS) == said


pieces = st.sampled_from(["cornbot", ":", " ", "/", "!", "clear", "\n", "@"]) | st.text(max_size=4)


@given(st.lists(pieces, max_size=8).map("".join))
def test_nothing_but_a_name_or_a_command_is_ever_taken_off(typed):
    said = parse_text(typed, NAMES, COMMANDS)
    assert typed.strip().endswith(said.text)
    assert said.named or said.command or said.text == typed.strip()
    assert said.command in (None, *COMMANDS)


def event(content, kind="m.room.message"):
    raw = {"event_id": "$e", "sender": "@kim:x", "type": kind, "content": content}
    return events.parse("!room", raw)


def formatted(body, html, **more):
    return event({"msgtype": "m.text", "body": body, "formatted_body": html, **more})


def pill(label):
    return f'<a href="https://matrix.to/#/{BOT}">{label}</a>'


@pytest.mark.parametrize(
    ("body", "html"),
    [
        ("@[Two Words] !clear", f"{pill('@[Two Words]')} !clear"),
        ("Old & Grey: !clear", f"{pill('Old &amp; Grey')}: !clear"),
        ("!clear @[Two Words]", f"!clear {pill('@[Two Words]')}"),
    ],
)
def test_a_command_runs_whatever_the_pill_calls_the_bot(body, html):
    parsed = parse_message(formatted(body, html), NAMES, COMMANDS)
    assert (parsed.command, parsed.text) == ("clear", "")


def test_a_list_of_mentions_overrides_pills_but_not_the_name_at_the_start():
    quoted = "Kim asked Maize", f"Kim asked {pill('Maize')}"
    assert formatted(*quoted).mentions == {BOT}
    assert not formatted(*quoted, **{"m.mentions": {}}).mentions
    assert formatted(*quoted, **{"m.mentions": {"user_ids": ["@a:x"]}}).mentions == {"@a:x"}
    named = formatted("cornbot: hi", f"{pill('cornbot')}: hi", **{"m.mentions": {}})
    assert parse_message(named, NAMES, COMMANDS).named


@pytest.mark.parametrize(
    ("body", "html", "added"),
    [
        (
            "Read this",
            "Read <A target=_blank href='https://a.test/?x=1&amp;y=2'><b>this</b></A>",
            '\nLink "this": https://a.test/?x=1&y=2',
        ),
        ("See a.test", 'See <a href="http://a.test/">a.test</a>', ""),
        ("Ask Maize", f"Ask {pill('Maize')}", ""),
        ("Click", '<a href="javascript:alert(1)">Click</a>', ""),
        ("Yes", '<mx-reply><a href="https://quoted.test">old</a></mx-reply>Yes', ""),
    ],
)
def test_the_model_gets_a_link_s_address_if_only_the_html_has_it(body, html, added):
    assert parse_message(formatted(body, html), NAMES, COMMANDS).text == body + added


fragments = st.sampled_from(['<a href="', "https://a.test", '">', "</a>", "<", "\n", pill("")])


@given(st.lists(fragments | st.text(max_size=3), max_size=12).map("".join))
def test_any_html_only_adds_lines_that_are_links(html):
    first, *rest = parse_message(formatted("Look!!", html), NAMES, COMMANDS).text.split("\n")
    assert first == "Look!!" and all(line.startswith('Link "') for line in rest)


def test_both_forms_of_a_poll_are_read():
    def unstable(text):
        return {"org.matrix.msc1767.text": text}

    def stable(text):
        return {"m.text": [{"mimetype": "text/html", "body": "<b>?</b>"}, {"body": text}]}

    old = "org.matrix.msc3381.poll.start"
    for kind, key, form in (old, old, unstable), ("m.poll.start", "m.poll", stable):
        poll = {"question": form("Lunch?"), "answers": [form("Soup"), 7, form("Pie")]}
        parsed = parse_message(event({key: poll}, kind), NAMES, COMMANDS)
        assert parsed.text == "[poll] Lunch?\n- Soup\n- Pie"
