"""The fuzzer's inputs: near misses of valid ones, and fragments repeated to a great length."""

import io
import json
import zipfile

from hypothesis import strategies as st

from cornbot.core.model_output_envelope import BRAND, PROTOCOL_VERSION

EVENT_CHARS = 65_536
BOT = "@cornbot:example.org"


def texts(*pieces):
    """A short run of these pieces, or one repeated until it fills an event.

    Repetition is what shows a regular expression or a loop to be quadratic.
    """
    piece = (
        st.sampled_from([*pieces, " ", "\n", "\r\n", "\t", "a", "\0", "\ud800"]) | st.characters()
    )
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
    """An object with these fields. One time in eight, a field is missing or holds anything.

    That is rare enough for a nested object to be parsed to its end.
    """
    return _shaped(fields)


@st.composite
def _shaped(draw, fields):
    chance = draw(st.integers(0, 15))
    wrong = draw(st.sampled_from(list(fields))) if chance >= 14 else None
    found = {name: draw(field) for name, field in fields.items() if name != wrong}
    return found | {wrong: draw(JSON)} if chance == 15 else found


def one_of(*values):
    return st.sampled_from(values)


def few(items):
    return st.lists(items, min_size=1, max_size=3)


def damaged(data, where, replacement):
    """`data` with one byte replaced, or cut off there if `replacement` is empty."""
    position = where % (len(data) + 1)
    return data[:position] + (replacement and replacement + data[position + 1 :])


def files(contents):
    """These bytes, whole or damaged in one place."""
    return contents | st.builds(damaged, contents, st.integers(0), st.binary(max_size=1))


def json_bytes(documents):
    return documents.map(lambda document: json.dumps(document).encode())


def zipped(data, compression):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("conversations.json"), data, compression)
    return buffer.getvalue()


JSON_TEXT = texts("[", "{", '"a":', '"', "\\", "1", ",", "/*", "//", "]")

# Matrix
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
ARCHIVE = texts(
    "---", "key:", '"', "'", "\\", "#", "<!--", " cornbot:", "begin", "end ", "$event", "-->"
)
REPLY = texts(
    "```", "`", "> ", "- ", "1. ", "*", "_", "[", "](", "<", "|", "-", "$", "&", "http://"
)
COMMAND = texts("/", "!", "clear", "cornbot", "Corn Bot", "@", ":", ",")
MEMBER = shaped(
    type=one_of("m.room.member", "m.room.create"),
    event_id=one_of("$first", "$second"),
    sender=one_of(BOT, "@kim:elsewhere.org"),
    state_key=one_of(BOT, ""),
    origin_server_ts=st.integers(),
    content=shaped(membership=one_of("invite", "join", "leave"), displayname=st.text(max_size=8)),
)
STATE = shaped(events=few(MEMBER))
TIMELINE = shaped(events=few(MEMBER | EVENT), limited=st.booleans(), prev_batch=st.just("t1"))
SYNCED_ROOM = st.one_of(
    shaped(timeline=TIMELINE, invite_state=STATE, **{name: STATE})
    for name in ("state", "state_after")
)
SYNC = st.tuples(SYNCED_ROOM, st.tuples(*[st.booleans()] * 3), st.lists(MEMBER, max_size=2))

# What people type
QUESTION = texts(
    *("did ", "yesterday ", "last ", "in ", "may ", "march ", "30 ", "0000", "9999", "9999-12-31"),
    *("?", "actually ", "é", "\u0301", "東京", "ไทย", "\ufdfa", "İ", "'", '"', ". "),
)
LINKS = texts(
    *("http://", "https://a.org", "www.", "a.", "xn--", "[", "::1", "]", "(", ")", ":", "99999"),
    *("@", "/", "%", "?", "#", "`", "```", "ß", "。", "-"),
)
CRON = st.tuples(
    one_of("0", "30", "*/7", "0,59"),
    one_of("*", "2", "1-5"),
    one_of("*", "29", "31", "L", "LW", "*/30"),
    one_of("*", "2", "dec"),
    one_of("*", "mon", "5L", "1#5", "7", "6-7") | st.text("0129*/,-#L²", max_size=4),
)
SCHEDULE = st.tuples(
    st.one_of(
        CRON.map(" ".join),
        st.datetimes().map(str),
        st.builds("{} {:%H:%M}".format, one_of("", "today", "sunday at"), st.times()),
        texts("* ", "friday ", "09:00", "24:", "9999-12-31T", "0001-01-01 ", "+"),
    ),
    one_of("UTC", "paris", "Lord Howe", "Pacific/Apia", "new york", "Nwe York"),
)

# Exports of other programs
TIME = st.floats() | st.integers() | st.datetimes().map(str)
SAID = texts("\ue200", "entity\ue202", '["', '", "', "\ue201", "<!-- cornbot:", "---")
NODE_ID = one_of("a", "b", "c")
CHATGPT = shaped(
    title=SAID,
    create_time=TIME,
    current_node=NODE_ID,
    mapping=st.dictionaries(
        NODE_ID,
        shaped(
            parent=NODE_ID,
            message=shaped(
                author=shaped(role=one_of("user", "assistant")),
                create_time=TIME,
                content=shaped(parts=few(SAID | JSON)),
                metadata=shaped(attachments=few(shaped(name=st.just("a.pdf")))),
            ),
        ),
    ),
)
CLAUDE = shaped(
    name=SAID,
    created_at=TIME,
    chat_messages=few(
        shaped(
            sender=one_of("human", "assistant"),
            created_at=TIME,
            content=few(shaped(type=st.just("text"), text=SAID)),
            attachments=few(shaped(file_name=st.just("a.txt"), extracted_content=SAID)),
        )
    ),
)
ELEMENT = shaped(room_name=st.just("Family"), messages=few(EVENT | MEMBER))
EXPORT_JSON = json_bytes(few(CHATGPT) | few(CLAUDE) | ELEMENT)
COMPRESSION = one_of(zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
EXPORT = files(EXPORT_JSON | st.builds(zipped, EXPORT_JSON, COMPRESSION))

# The HTTP API
WEBHOOK = files(json_bytes(shaped(text=REPLY, ask=st.booleans(), thread=st.just("$root"))))
PART = shaped(type=st.just("text"), text=texts()) | shaped(
    type=st.just("image_url"), image_url=shaped(url=texts("data:", ";base64", ",", "="))
)
COMPLETION = files(
    json_bytes(
        shaped(
            model=st.just("default"),
            messages=few(
                shaped(role=one_of("user", "system", "assistant"), content=texts() | few(PART))
            ),
            response_format=shaped(type=st.just("text")),
        )
    )
)
BAD_JSON = JSON_TEXT.map(lambda text: text.encode(errors="surrogatepass"))

# What models and their servers write
CALL_MARKUP = texts(
    *("<tool_call>", "</tool_call>", "<function=find>", "</function>", "<parameter=", "query>"),
    *("</parameter>", "[TOOL_CALLS]", "find[ARGS]", "{}", "[", '{"name":', "NaN"),
)
CALL = st.one_of(
    CALL_MARKUP,
    shaped(name=st.just("find"), arguments=JSON | shaped(query=JSON)).map(json.dumps),
    CALL_MARKUP.map("<function=find>{}</function>".format),
    CALL_MARKUP.map("<tool_call><function=find><parameter=query>{}</parameter></function>".format),
)
REASONING = st.tuples(
    texts("<think>", "</think>", "<thi", "[THINK]", "[/THINK]", "`", '"', "\ud83d", "\ude00"),
    one_of(3, 50, EVENT_CHARS),
)
REASON = texts("context length ", "tokens ", "Limit ", "9", "tool ", "image ", '{"error":', "sk-")
MODEL_ERROR = st.tuples(
    one_of(400, 401, 404, 413, 429, 500),
    REASON | shaped(error=shaped(message=REASON, code=JSON, metadata=shaped(raw=REASON))),
)

# Workspaces
SETTING = texts("${", "HOME", ":-", "}", "--token", "=", "://", ":", "@", "http://a/", "?", "[")
SERVER = shaped(command=SETTING, args=few(SETTING), env=shaped(KEY=SETTING), cwd=SETTING) | shaped(
    type=one_of("http", "sse"), url=SETTING, headers=shaped(Authorization=SETTING)
)
MCP_CONFIG = JSON_TEXT | shaped(mcpServers=shaped(one=SERVER)).map(json.dumps)
# A longer pattern only makes the schema too large to be offered.
PATTERN = texts("(", "{9", "}", "[").map(lambda pattern: pattern[:10_000])
SCHEMA = st.recursive(
    shaped(type=one_of("string", "array", ["integer", "null"]), pattern=PATTERN)
    | shaped(enum=few(JSON), const=JSON, minimum=JSON, description=JSON)
    | shaped(**{"$ref": one_of("#", "#/$defs/a", "#/anyOf/0", "#/anyOf/²", "other.json")}),
    lambda inner: (
        shaped(properties=shaped(a=inner), required=few(JSON), **{"$defs": shaped(a=inner)})
        | shaped(items=inner, additionalProperties=inner)
        | st.one_of(shaped(**{name: few(inner)}) for name in ("anyOf", "allOf", "oneOf"))
    ),
    max_leaves=6,
)
YAML = texts("description: ", "name: ", "[", "{", "- ", "&a ", "*a", "? ", "!!", '"', "\\U", "|")
SKILL = YAML | YAML.map("---\ndescription: {}\n---\n".format)
