"""The configuration works as people save it, or the message says where it is wrong."""

import re
from pathlib import Path

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from cornbot.config import find_config, load_settings
from cornbot.config.key_line_numbers import key_lines
from cornbot.core.errors import ConfigError
from cornbot.media.transcription import transcription_problem

EXAMPLE = Path(__file__).parents[2] / "config.example.toml"
EVERYWHERE = '{path = "notes", rooms = "*"}'
SMALLEST = """\
[matrix]
user_id = "@cornbot:example.org"
password = "hunter2"
[access]
operators = ["@me:example.org"]
[models.default]
provider = "ollama"
name = "llama3.2"
"""


@pytest.fixture
def load(tmp_path):
    def load(content=SMALLEST, storage_only=False, **environ):
        path = tmp_path / "config.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(path, environ={"HOME": "/h", **environ}, storage_only=storage_only)

    return load


def changed(old, new):
    assert old in SMALLEST
    return SMALLEST.replace(old, new)


def test_the_example_works_as_it_is_and_with_every_comment_taken_up(load, tmp_path):
    assert load(EXAMPLE.read_text()).models["default"].name == "llama3.2"
    (tmp_path / "recovery-key").write_text("EsT1 abcd")
    everything = re.sub(r"(?m)^# (?=\[|\w+ = )", "", EXAMPLE.read_text())
    settings = load(everything, ANTHROPIC_API_KEY="dummy", OPENAI_API_KEY="dummy")
    assert settings.models["default"].fallback == "claude"
    assert settings.workspaces["notes"].path == tmp_path / "notes"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("\ufeff", "utf-8"),
        ("", "utf-16"),
        ("\ufeff", "utf-16-be"),
        ("", "utf-16-le"),
        ("", "utf-32"),
    ],
)
def test_any_editor_may_have_saved_it(load, mark, encoding, newline):
    text = SMALLEST + '[chat]\nsystem_prompt = """\nGrüße\n🌽"""'
    assert load((mark + text).replace("\n", newline).encode(encoding)) == load(text)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("https://matrix.example.org/", "https://matrix.example.org"),
        ("matrix.example.org", "https://matrix.example.org"),
        (" HTTPS://example.org/_matrix/client/ ", "https://example.org"),
        ("example.org:8448/chat/", "https://example.org:8448/chat"),
        ("localhost:1234", "http://localhost:1234"),
        ("synapse:8008", "http://synapse:8008"),
        ("[::1]:6167", "http://[::1]:6167"),
    ],
)
def test_a_homeserver_may_be_typed_loosely(load, typed, meant):
    text = changed("[matrix]", f'[matrix]\nhomeserver = "{typed}"')
    assert load(text).matrix.homeserver == meant


@pytest.mark.parametrize(
    ("provider", "typed", "meant"),
    [
        ("Ollama", "127.0.0.1:11434/", "http://127.0.0.1:11434"),
        ("ollama", "gpu.lan:11434/api", "http://gpu.lan:11434"),
        ("OpenAI", "llm.example.org/v1/chat/completions", "https://llm.example.org/v1"),
        ("openai", "192.168.1.4:8080/v1/", "http://192.168.1.4:8080/v1"),
        ("ANTHROPIC", "https://llm.example.org/v1/", "https://llm.example.org"),
        ("ollama", "http://api", "http://api"),
    ],
)
def test_a_model_server_may_be_typed_loosely(load, provider, typed, meant):
    model = load(changed('"ollama"', f'"{provider}"\nbase_url = "{typed}"')).models["default"]
    assert (model.provider, model.base_url) == (provider.lower(), meant)


@pytest.mark.parametrize(("typed", "meant"), [('"-1"', -1), ("90", 90), ('"1H 30m"', "1h30m")])
def test_keep_alive_is_put_as_ollama_takes_it(load, typed, meant):
    assert load(f"{SMALLEST}keep_alive = {typed}").models["default"].keep_alive == meant


def test_one_string_stands_for_a_list(load):
    settings = load(
        changed('["@me:example.org"]', '"https://matrix.to/#/%40me:example.org"')
        + '[workspaces.w]\npath = "w"\nrooms = "*"\nstartup = "git pull, please"\n'
        + '[fold]\ntrusted_writers = "@a:x.org, b:x.org"\nsegment_rooms = "!v12id"\n'
    )
    assert settings.access.operators == ("@me:example.org",)
    assert settings.workspaces["w"].rooms == ("*",)
    assert settings.workspaces["w"].startup == ("git pull, please",)
    assert settings.fold.trusted_writers == ("@a:x.org", "@b:x.org")
    assert settings.fold.segment_rooms == ("!v12id",)


def test_state_goes_where_the_file_or_else_the_environment_says(load, tmp_path):
    assert load().storage.vault == Path("/h/.local/state/cornbot/vault")
    assert load(XDG_STATE_HOME="/x").storage.dir == Path("/x/cornbot")
    assert load(XDG_STATE_HOME="/x", STATE_DIRECTORY="/s:/t").storage.dir == Path("/s")
    own = load(SMALLEST + '[storage]\ndir = "state"', STATE_DIRECTORY="/s").storage
    assert (own.dir, own.vault) == (tmp_path / "state", tmp_path / "state/vault")


def test_the_file_is_looked_for_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environ = {"XDG_CONFIG_HOME": str(tmp_path)}
    (tmp_path / "cornbot").mkdir()
    (tmp_path / "cornbot/config.toml").touch()
    assert find_config(None, environ) == tmp_path / "cornbot/config.toml"
    (tmp_path / "config.toml").touch()
    assert find_config(None, environ) == Path("config.toml")
    environ["CORNBOT_CONFIG"] = "named.toml"
    assert find_config(None, environ) == Path("named.toml")
    assert find_config(Path("given.toml"), environ) == Path("given.toml")


@pytest.mark.parametrize(
    ("line", "file", "content"),
    [
        ('password_file = "secret"', "secret", b" pass word\n"),
        ('password_file = "secret"', "secret", " pass word\r\n".encode("utf-16")),
        ('password_file = "$CREDENTIALS_DIRECTORY/p"', "run/p", b" pass word"),
        ('password_env = "SECRET"', "unused", b""),
        ("", "run/matrix.password", b" pass word\n"),
        ("", "run/credentials_matrix.password", b" pass word"),
        ("", "credentials/matrix.password", b"\xef\xbb\xbf pass word\n\n"),
    ],
)
def test_a_secret_may_be_kept_elsewhere(load, tmp_path, line, file, content):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_bytes(content)
    environ = {"CREDENTIALS_DIRECTORY": str(tmp_path / "run")}
    if "_env" in line:
        environ["SECRET"] = " pass word"
    settings = load(changed('password = "hunter2"', line), **environ)
    assert settings.matrix.password.get_secret_value() == " pass word"
    assert "pass word" not in repr(settings)
    assert settings.sources[1:] == (() if "_env" in line else (tmp_path / file,))


@pytest.mark.parametrize(("worker", "host"), [(True, "for-worker"), (False, "for-gateway")])
def test_a_worker_and_a_gateway_on_one_machine_each_find_their_own_secrets(tmp_path, worker, host):
    for folder, name in [("worker-credentials", "for-worker"), ("credentials", "for-gateway")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "storage.database_url").write_text(f"postgresql://{name}/cornbot")
    (path := tmp_path / "config.toml").write_text(SMALLEST)
    settings = load_settings(path, environ={"HOME": "/h"}, worker=worker)
    assert settings.storage.database_url.get_secret_value() == f"postgresql://{host}/cornbot"


def test_openais_usual_variable_goes_to_no_other_server(load):
    text = SMALLEST + '[voice]\nprovider = "OpenAI"\nname = "whisper-1"\n'
    assert load(text, OPENAI_API_KEY="dummy").voice.api_key.get_secret_value() == "dummy"
    for url, is_sent in [
        ("https://api.openai.com/v1", True),
        ("API.openai.com/v1/", True),
        ("localhost/v1", False),
        ("https://api.openai.com.example.org/v1", False),
    ]:
        voice = load(f'{text}base_url = "{url}"', OPENAI_API_KEY="dummy").voice
        assert (voice.api_key is not None) == is_sent
        assert bool(transcription_problem(voice.model_copy(update={"api_key": None}))) == is_sent


def test_commands_on_the_store_need_no_other_secret(load):
    text = changed('password = "hunter2"', 'password_env = "UNSET"') + "[http]\n"
    assert load(text, storage_only=True).storage.dir.name == "cornbot"
    with pytest.raises(ConfigError, match="database_url_env"):
        load(text + '[storage]\ndatabase_url_env = "UNSET"', storage_only=True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (changed("provider", "provder"), ':7: models.default.provder .* Did you mean "provider"'),
        (changed("[access]", "[Access]"), ':4: Access is not a setting. Did you mean "access"'),
        (changed("password", "pasword_file"), ':3: .* Did you mean "password_file"'),
        (SMALLEST + "auto_thread = true", r":9: .* Move it under \[chat\]"),
        (SMALLEST + "temperature = 1", r":9: .* \[models.default.options\]"),
        (changed('name = "llama3.2"', ""), ":6: models.default.name is missing"),
        (changed('password = "hunter2"', ""), ":1: matrix.password is missing.*access_token"),
        (changed("models.default", "models.main"), r":6: models.default is missing"),
        (changed('"hunter2"', "hunter2"), ":3: password is not valid TOML.*double quotes"),
        (changed('"hunter2"', "“hunter2”"), ":3: .*curly quotes"),
        (changed('"hunter2"', '""'), ":3: matrix.password is empty"),
        (changed("[matrix]", '[matrix]\npassword_env = "X"'), ":2: .* as well as password"),
        (changed("password", "password_env"), ":3: matrix.password_env must name an environment"),
        (changed('password = "hunter2"', 'password_file = "no"'), ":3: .*No such file"),
        (changed("@cornbot:example.org", "cornbot"), ':2: matrix.user_id has "cornbot"'),
        (changed("@me:example.org", "@me*:example.org"), ":5: access.operators has"),
        (changed("@me:", "@cornbot:"), ":5: access.operators names no person"),
        (SMALLEST + 'base_url = "ftp://u:hunter2@x"', ":9: .* is not a web address"),
        (SMALLEST + 'api_key = "hunter2…"', ":9: .* plain ASCII"),
        (f"```toml\n{SMALLEST}```", ":1: .* Markdown fence"),
        (SMALLEST + 'name = "again"', ":9: .* already set"),
        (SMALLEST + 'fallback = "defaults"', ':9: .* Did you mean "default"'),
        (SMALLEST + 'keep_alive = "1 day"', ":9: .* must be a duration"),
        (SMALLEST + "options = {since = 2020-01-01}", ":9: .*options holds a date"),
        (SMALLEST + "[[workspaces]]", r":9: .* like \[workspaces.NAME\]"),
        (SMALLEST + "retries = true", ":9: .* must be a number"),
        (SMALLEST + "retries = -1", ":9: .* at least 0"),
        (SMALLEST + "context_tokens = 9\nmax_output_tokens = 9", ":10: .* below 9"),
        (SMALLEST + "[fold]\nafter_days = nan", ":10: fold.after_days must be a finite"),
        (SMALLEST + "[chat]\nstream = True", ":10: .* lower case"),
        (SMALLEST + '[chat]\ntime_zone = "Mars"', ":10: .* not a time zone"),
        (SMALLEST + '[storage]\ndir = "C:\\Users"', ":10: .* backslashes"),
        (SMALLEST + '[http]\nlisten = "8765"', ":9: http.token is missing"),
        (SMALLEST + '[rooms."#a:b.c"]\nmodel = "x"', ':10: rooms."#a:b.c".model is "x"'),
        (SMALLEST + f"[workspaces]\na = {EVERYWHERE}\nb = {EVERYWHERE}", ":11: .* one workspace"),
        ((SMALLEST + "# Grüße").encode("cp1252"), ":9: this line is not valid UTF-8"),
        ("x = " + "[" * 5000, "nested too deeply"),
        (SMALLEST + "#" * 2**20, "larger than limits.config_bytes"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)  # fmt: skip
def test_a_mistake_gets_one_line_with_its_place_and_its_fix(load, text, said):
    with pytest.raises(ConfigError, match=rf"\A\S*config.toml.*{said}.*\Z") as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


def test_the_file_may_raise_its_own_size_limit(load):
    text = SMALLEST + "[limits]\nconfig_bytes = 3_000_000\n" + "#" * 2**21
    assert load(text).limits.config_bytes == 3_000_000


AWKWARD_VALUES = [
    '"#]"',
    "'[\"'",
    '"""\n[x]\ny = "\\""""',
    "'''\nz = 1\n'''",
    '[\n"]", # [\n]',
    "{a = 1}",
]


@given(st.lists(st.tuples(st.booleans(), st.sampled_from(AWKWARD_VALUES)), max_size=8))
def test_each_key_is_placed_on_its_own_line(statements):
    text, table, expected = "", (), {}
    for number, (opens_table, value) in enumerate(statements):
        if opens_table:
            table = (f"t.{number}]",)
            text += f'\n["{table[0]}"] # it\'s a table\n'
        expected[(*table, f"k{number}")] = text.count("\n") + 1
        text += f"k{number} = {value}\n"
    tomli.loads(text)
    assert expected.items() <= key_lines(text).items()


@given(
    st.integers(0, len(SMALLEST)), st.integers(0, 9), st.text("[]{}\"'=.,#\n\\\0 a1é", max_size=4)
)
def test_no_slip_of_the_hand_causes_anything_but_a_clear_error(tmp_path_factory, at, cut, typed):
    path = tmp_path_factory.getbasetemp() / "slip.toml"
    path.write_text(SMALLEST[:at] + typed + SMALLEST[at + cut :])
    try:
        assert load_settings(path, environ={}).access.operators
    except ConfigError as error:
        assert all(line.startswith(f"{path}:") for line in str(error).split("\n"))


def test_a_token_may_be_any_visible_text(load):
    assert load(SMALLEST + '[http]\ntoken = "…"').http.token.get_secret_value() == "…"
    with pytest.raises(ConfigError, match=r":10: http\.token has an invisible character"):
        load(SMALLEST + '[http]\ntoken = "a\u200bb"')


def test_commands_beside_the_system_unit_find_its_state(load, tmp_path):
    unit = (EXAMPLE.parent / "systemd/cornbot.service").read_text()
    (tmp_path / "cornbot.service").write_text(unit)
    assert load(SYSTEMD_UNIT_PATH=str(tmp_path)).storage.dir == Path("/h/.local/state/cornbot")
    (tmp_path / "cornbot.service").write_text(unit.replace("/etc/cornbot", str(tmp_path)))
    assert load(SYSTEMD_UNIT_PATH=str(tmp_path)).storage.vault == Path("/var/lib/cornbot/vault")


def test_a_secret_whose_encoding_would_be_a_guess_is_refused(load, tmp_path):
    (tmp_path / "secret").write_bytes("pässword\n".encode("cp1252"))
    with pytest.raises(ConfigError, match=r"password_file is in .* Save it as UTF-8"):
        load(changed('password = "hunter2"', 'password_file = "secret"'))


def test_a_table_inside_another_has_secrets_and_errors_like_any_other(load):
    text = SMALLEST + '[memory.embeddings]\nprovider = "openai"\nname = "small"\n'
    embeddings = load(text + 'api_key_env = "KEY"', KEY="dummy").memory.embeddings
    assert embeddings.api_key.get_secret_value() == "dummy"
    with pytest.raises(ConfigError, match=r'memory\.embeddings\.romos .* Did you mean "rooms"'):
        load(text + "romos = []")
    assert load(SMALLEST).memory.default == "off"
