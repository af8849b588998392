"""`cornbot init` tries each answer against a real homeserver before it writes anything."""

from cornbot.cli.wizard.config_file import write_configuration
from cornbot.config import load_settings
from tests.cli.running import cli
from tests.support.person import Person


async def test_wrong_answers_are_asked_again(tmp_path, synapse, account, model, cleanup):
    path = tmp_path / "new/config.toml"
    model.unknown_models.add("misspelt")
    answers = [
        *("cornbot", account.user_id, synapse.url + "/", "wrong", "y"),
        *("", "", account.password),
        *(account.user_id, "@me:localhost", "@*:localhost"),
        *("Anthropic", "misspelt", model.url, "dummy-key", "y"),
        *("", "scripted", "", "dummy-key"),
        *("lots", "200,000", "y"),
    ]
    done = await cli("init", "--config", path, input="\r\n".join(answers) + "\r\n")

    assert done.status == 0
    for expected in ("not a Matrix user id", "Wrong password", "bridge", 'no model "misspelt"'):
        assert expected in done.text
    settings = load_settings(path)
    assert settings.matrix.homeserver == synapse.url
    assert settings.matrix.password.get_secret_value() == account.password
    assert (settings.access.operators, settings.access.users) == (
        ("@me:localhost",),
        ("@*:localhost",),
    )
    assert settings.models["default"].daily_tokens == 200_000
    assert len(settings.http.token.get_secret_value()) >= 32
    assert path.stat().st_mode & 0o777 == 0o600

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
