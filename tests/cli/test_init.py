"""`cornbot init` tries each answer against a real homeserver before it writes anything."""

import io
import secrets

import pytest
import tzlocal
from PIL import Image

from cornbot.cli.wizard.avatar_picture import load_avatar
from cornbot.cli.wizard.config_file import write_configuration
from cornbot.cli.wizard.registration import RegistrationError, register_with_token
from cornbot.config import load_settings
from cornbot.config.settings import WebSettings
from cornbot.core.clock import Clock
from cornbot.core.ids import localpart_of
from cornbot.demo.child_process import free_port
from cornbot.matrix.client import Client
from tests.cli.running import cli
from tests.support.model import Fail
from tests.support.person import Person


@pytest.fixture
def new_id():
    return f"@bot-{secrets.token_hex(4)}:localhost"


@pytest.fixture
def in_auckland(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Pacific/Auckland")
        tzlocal.reload_localzone()
        yield
    tzlocal.reload_localzone()


def flags_for(path, user_id, synapse, model):
    return [
        *("init", "--config", path, "--user-id", user_id, "--homeserver", synapse.url),
        *("--operator", "@me:localhost"),
        *("--provider", "ollama", "--model", "scripted", "--base-url", model.url),
    ]


async def test_only_the_wrong_answer_is_asked_again(
    tmp_path, synapse, account, alice, model, cleanup, in_auckland
):
    path = tmp_path / "new/config.toml"
    model.unknown_models.add("misspelt")
    answers = [
        *("cornbot", account.user_id, model.url, "y", synapse.url + "/"),
        *("wrong", "y", account.password),
        *(account.user_id, "@mistyped:localhost", "y", alice.user_id, "@*:localhost"),
        *("Anthropic", "misspelt", model.url, "dummy-key", "y", "scripted"),
        *("lots", "200,000", "y"),
        *("", "no", "yes", f"http://127.0.0.1:{free_port()}", "y", ""),
        *("", ""),
    ]
    done = await cli("init", "--config", path, input="\r\n".join(answers) + "\r\n")

    assert done.status == 0
    for expected in ("not a Matrix user id", "Wrong password", "bridge", 'no model "misspelt"'):
        assert expected in done.text
    settings = load_settings(path)
    assert settings.matrix.homeserver == synapse.url
    assert settings.matrix.password.get_secret_value() == account.password
    assert (settings.access.operators, settings.access.users) == (
        (alice.user_id,),
        ("@*:localhost",),
    )
    assert settings.models["default"].daily_tokens == 200_000
    assert len(settings.http.token.get_secret_value()) >= 32
    assert path.stat().st_mode & 0o777 == 0o600
    assert "knows no @mistyped:localhost" in done.text
    assert (settings.chat.time_zone, settings.memory.default) == ("Pacific/Auckland", "off")
    assert settings.web == WebSettings()
    profile = await synapse.admin("GET", f"v2/users/{account.user_id}")
    assert (profile["displayname"], profile["avatar_url"]) == (localpart_of(account.user_id), None)

    owner = Person(synapse.url, account)
    cleanup.push_async_callback(owner.close)
    devices = (await owner.request("GET", "devices"))["devices"]
    assert [device["device_id"] for device in devices] == [account.device_id]


async def test_flags_ask_nothing_and_overwrite_nothing(tmp_path, synapse, account, model):
    path = tmp_path / "config.toml"
    flags = [
        *("init", "--config", path, "--user-id", account.user_id, "--homeserver", synapse.url),
        *("--access-token-file", "-", "--operator", "@me:localhost"),
        *("--provider", "ollama", "--model", "scripted", "--base-url", model.url),
    ]
    refused = await cli(*flags, input="syt_wrong\n")
    assert (refused.status, path.exists()) == (1, False)

    assert (await cli(*flags, input=account.access_token + "\n")).status == 0
    first = path.read_text()
    assert (await cli("check", "--config", path)).status == 0
    again = await cli(*flags, input=account.access_token)
    assert (again.status, "--force" in again.text) == (2, True)
    assert (await cli(*flags, "--force", input=account.access_token)).status == 0
    assert (tmp_path / "config.toml.old").read_text() == first


async def test_input_that_ends_early_names_the_flag(tmp_path):
    done = await cli("init", "--config", tmp_path / "config.toml", input="")
    assert (done.status, "--user-id" in done.text) == (2, True)


async def test_a_pipe_need_not_answer_the_optional_last_question(tmp_path):
    path, answers = tmp_path / "my bot.toml", "@bot:localhost\n\npw\n@me:localhost\n\n\n\n\n"
    done = await cli("init", "--offline", "--config", path, input=answers)
    assert f"cornbot run --config '{path}'" in done.text
    assert load_settings(path).http is None


async def test_for_the_system_unit_secrets_are_kept_apart(tmp_path):
    password = ' a "quoted" \\ pass🌽word'
    flags = [
        *("init", "--config", tmp_path / "own.toml", "--offline", "--user-id", "@bot:localhost"),
        *("--password-file", "-", "--operator", "@me:localhost", "--provider", "ollama"),
        *("--model", "m"),
    ]
    assert (await cli(*flags, input=password)).status == 0
    path = tmp_path / "etc/config.toml"
    write_configuration(path, load_settings(tmp_path / "own.toml"), system=True)

    assert "quoted" not in path.read_text()
    settings = load_settings(path)
    assert settings.matrix.password.get_secret_value() == password
    assert str(settings.storage.dir) == "/var/lib/cornbot"

    (path.parent / "credentials/matrix.password").chmod(0o644)
    write_configuration(path, settings, system=True)
    assert (path.parent / "matrix.password.old").stat().st_mode & 0o777 == 0o600


async def test_a_token_creates_the_account_with_a_name_and_an_avatar(
    tmp_path, synapse, alice, model, new_id
):
    path = tmp_path / "config.toml"
    token = (await synapse.admin("POST", "v1/registration_tokens/new", {"uses_allowed": 1}))[
        "token"
    ]
    answers = [
        *("@typo:localhost", synapse.url, "retype", new_id, "", "create", alice.user_id, ""),
        *("ollama", "scripted", model.url, "", "Mars/Base", "europe/paris", "", ""),
        *("Maïs 🌽", str(tmp_path / "missing.png"), ""),
        *("token", "wrong", "yes", token),
    ]
    done = await cli("init", "--config", path, input="\n".join(answers) + "\n")

    assert done.status == 0
    for expected in ("not a time zone", "No such file", "refused the registration token"):
        assert expected in done.text
    settings = load_settings(path)
    assert (settings.matrix.user_id, settings.chat.time_zone) == (new_id, "Europe/Paris")
    assert (settings.memory.default, settings.web) == ("on", None)
    assert token not in path.read_text()
    assert settings.matrix.password.get_secret_value() not in done.text
    profile = await synapse.admin("GET", f"v2/users/{new_id}")
    [avatar] = (await synapse.admin("GET", f"v1/users/{new_id}/media"))["media"]
    assert profile["displayname"] == "Maïs 🌽"
    assert profile["avatar_url"] == f"mxc://localhost/{avatar['media_id']}"
    assert (await synapse.admin("GET", f"v2/users/{new_id}/devices"))["devices"] == []


async def test_the_shared_secret_creates_an_ordinary_account_and_is_not_stored(
    tmp_path, synapse, model, new_id
):
    path = tmp_path / "config.toml"
    flags = [*flags_for(path, new_id, synapse, model), "--shared-secret-file", "-"]
    refused = await cli(*flags, input="wrong")
    assert (refused.status, path.exists()) == (1, False)
    assert "registration_shared_secret" in refused.text

    done = await cli(*flags, input=synapse.shared_secret + "\n")
    assert (done.status, "knows no @me:localhost" in done.text) == (0, True)
    assert list(tmp_path.iterdir()) == [path]
    assert synapse.shared_secret not in path.read_text() + done.text
    profile = await synapse.admin("GET", f"v2/users/{new_id}")
    assert (profile["displayname"], profile["admin"]) == ("cornbot", False)
    assert profile["avatar_url"].startswith("mxc://")
    assert (await synapse.admin("GET", f"v2/users/{new_id}/devices"))["devices"] == []

    again = await cli(*flags, "--force", input=synapse.shared_secret)
    assert (again.status, "already exists" in again.text) == (1, True)


async def test_the_id_that_the_homeserver_gives_is_the_one_written(
    tmp_path, synapse, model, new_id
):
    path, wrong_server = tmp_path / "config.toml", new_id.replace("localhost", "example.invalid")
    flags = [*flags_for(path, wrong_server, synapse, model), "--shared-secret-file", "-"]
    assert (await cli(*flags, input=synapse.shared_secret)).status == 0
    assert load_settings(path).matrix.user_id == new_id


async def test_no_account_is_created_if_a_later_answer_fails(tmp_path, synapse, model, new_id):
    model.unknown_models.add("scripted")
    flags = flags_for(tmp_path / "config.toml", new_id, synapse, model)
    done = await cli(*flags, "--shared-secret-file", "-", input=synapse.shared_secret)
    assert done.status == 1
    available = await synapse.admin("GET", f"v1/username_available?username={localpart_of(new_id)}")
    assert available == {"available": True}


async def test_a_taken_name_is_explained(synapse, account, cleanup):
    client = Client(synapse.url, Clock())
    cleanup.push_async_callback(client.close)
    with pytest.raises(RegistrationError, match="Choose another id"):
        await register_with_token(client, localpart_of(account.user_id), "password", "token")


async def test_a_refused_key_is_asked_alone_and_all_goes_back_to_the_provider(
    tmp_path, synapse, account, alice, model
):
    path, model.default = tmp_path / "config.toml", Fail(401)
    answers = [
        *(account.user_id, synapse.url, account.password, alice.user_id, ""),
        *("openai", "scripted", f"{model.url}/v1", "first-key", "yes", "second-key", "all"),
        *("ollama", "", model.url, "no"),
    ]
    done = await cli("init", "--config", path, input="\n".join(answers) + "\n")
    assert (done.status, done.text.count("Its API key")) == (0, 2)
    chosen = load_settings(path).models["default"]
    assert (chosen.provider, chosen.name, chosen.api_key) == ("ollama", "llama3.2", None)


async def test_flags_turn_features_on_and_contradictions_are_refused(tmp_path):
    path = tmp_path / "config.toml"
    flags = [
        *("init", "--config", path, "--offline", "--user-id", "@bot:localhost"),
        *("--password-file", "-", "--operator", "@me:localhost", "--provider", "ollama"),
        *("--model", "m", "--searxng-url", "http://127.0.0.1:8888", "--time-zone", "Asia/Tokyo"),
    ]
    for extra in (["--no-web"], ["--name", "Bot"], ["--shared-secret-file", "-"]):
        assert (await cli(*flags, *extra, input="pw")).status == 2
    assert (await cli(*flags, "--no-memory", input="pw")).status == 0
    settings = load_settings(path)
    assert settings.web.search.base_url == "http://127.0.0.1:8888"
    assert (settings.chat.time_zone, settings.memory.default) == ("Asia/Tokyo", "off")


def test_a_photo_becomes_a_small_upright_avatar_without_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "Secret camera"
    Image.new("RGB", (1200, 600)).save(photo := tmp_path / "my photo.jpg", exif=exif)
    png = load_avatar(f"'{photo}' ")
    assert Image.open(io.BytesIO(png)).size == (256, 512)
    assert b"Secret camera" not in png

    photo.write_text("not a picture")
    with pytest.raises(ValueError, match="Name a PNG"):
        load_avatar(str(photo))
