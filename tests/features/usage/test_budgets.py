"""Cost, budgets, warnings and reports without a daemon."""

import asyncio
import json
from decimal import Decimal

import pytest
from click.testing import CliRunner

from cornbot.app import open_app
from cornbot.cli import cornbot
from cornbot.config.http_token_users import token_user
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, Refused
from cornbot.core.health import Health
from cornbot.db import rooms, usage
from cornbot.db.sqlite import SqliteDatabase
from cornbot.feature import EraseUser
from cornbot.features.usage.feature import Usage
from cornbot.features.usage.report import format_cost, report_rows
from cornbot.runtime.allowed_models import allowed_models
from cornbot.runtime.budgets import has_personal_budgets
from cornbot.runtime.one_shot import OneShotPrompt
from tests.db.conftest import db, open_db
from tests.providers.conversation import open_conversation
from tests.support.model import Fail, Reply

__all__ = ["db", "open_db"]

BOT, BOSS, KIM, LEE, CI = "@bot:x", "@boss:x", "@kim:x", "@lee:x", token_user("ci")
HOME, WORK = "!home:x", "!work:x"
LOCAL = {"provider": "ollama", "name": "m", "base_url": "127.0.0.1:1"}
PAID = {**LOCAL, "input_price": 1, "output_price": 2}
FREE = {**LOCAL, "input_price": 0, "output_price": 0}
CAP = {"monthly_cost": 3}


def configured(folder="state", **tables):
    return Settings.model_validate(
        {
            "matrix": {"user_id": BOT},
            "access": {"operators": [BOSS]},
            "storage": {"dir": folder, "vault": f"{folder}/vault"},
            **tables,
            "models": {"default": PAID, "other": PAID, "free": FREE, **tables.get("models", {})},
        }
    )


def spend(tx, dollars, user=KIM, room=HOME, label="default"):
    usage.add(tx, user, room, label, {"prompt_tokens": 10}, dollars and Decimal(dollars))


def make_room(tx, room, *members, name="Kim"):
    rooms.set_membership(tx, room, "join")
    rooms.put_state(tx, room, "m.room.create", "", members[0], {})
    for user in (BOT, *members):
        content = {"membership": "join", "displayname": name}
        rooms.put_state(tx, room, "m.room.member", user, user, content)


@pytest.fixture
async def sqlite(tmp_path):
    database = await SqliteDatabase.open(tmp_path, Clock())
    yield database
    await database.close()


async def test_turns_and_side_questions_are_stored_with_the_cost_of_their_cache(tmp_path, model):
    table = model.table("anthropic", input_price=10, output_price=100)
    model.default = Reply("Yes.", usage=(1000, 10), cached=700, cache_written=200)
    async with open_conversation(tmp_path, {"default": table}) as chat:
        run = await chat.ask("Cached?")
        await OneShotPrompt(chat.env).ask("default", "", "Again?", user=None, room=None)
        spent = await chat.db.read(usage.spent)
    assert run.usage == {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    assert spent.cost == 2 * (100 * 10 + 700 * 1 + 200 * 12.5 + 10 * 100) / 10**6


async def test_a_fallback_is_charged_at_its_own_listed_price(tmp_path, model):
    models = {"default": model.table(retries=0, fallback="cloud")}
    models["cloud"] = {**model.table("openai"), "name": "gpt-4o"}
    model.script(Fail(500), Reply("Yes.", usage=(1000, 100)))
    async with open_conversation(tmp_path, models) as chat:
        await chat.ask("Anyone?")
        spent = await chat.db.read(lambda tx: usage.totals(tx, "model", ""))
    assert {label: each.cost for label, each in spent.items()} == {"cloud": 0.0035}


@pytest.mark.parametrize(
    ("tables", "user", "setting", "unaffected"),
    [
        ({"limits": CAP}, KIM, "limits.monthly_cost", None),
        ({"users": {KIM: CAP}}, KIM, "your monthly_cost", ("default", LEE, HOME)),
        ({"rooms": {HOME: CAP}}, KIM, "This room", ("default", KIM, WORK)),
        ({"models": {"default": PAID | CAP}}, KIM, "models.default", ("other", KIM, HOME)),
        (
            {"http": {"tokens": {"ci": {"token": "t" * 32, "scopes": ["chat"], **CAP}}}},
            CI,
            "http.tokens.ci.monthly_cost",
            ("default", KIM, HOME),
        ),
    ],
)
async def test_a_monthly_budget_stops_only_what_it_covers(
    sqlite, tables, user, setting, unaffected
):
    settings = configured(**tables)

    def check(tx):
        spend(tx, "50", user)
        tx.execute("UPDATE usage SET day = ?", usage.day_of(tx.now - 31 * 86400))
        spend(tx, "2.99", user)
        assert allowed_models(tx, settings, "default", user, HOME) == ["default"]
        tx.execute("UPDATE usage SET day = ? WHERE cost < 3e9", usage.first_of_month(tx.now))
        spend(tx, "0.01", user)
        with pytest.raises(Refused, match=setting):
            allowed_models(tx, settings, "default", user, HOME)
        assert allowed_models(tx, settings, "free", user, HOME) == ["free"]
        assert not unaffected or allowed_models(tx, settings, *unaffected)

    await sqlite.write(check)


async def test_a_fallback_without_budget_is_skipped(sqlite):
    chain = {"default": PAID | {"fallback": "other"}, "other": PAID | CAP | {"fallback": "free"}}
    settings = configured(models=chain)
    await sqlite.write(lambda tx: spend(tx, "3", label="other"))
    labels = await sqlite.read(lambda tx: allowed_models(tx, settings, "default", KIM, HOME))
    assert labels == ["default", "free"]


async def test_a_users_own_daily_tokens_replace_those_of_everyone(sqlite):
    users = {BOSS: {"daily_tokens": 20}}
    settings = configured(limits={"daily_tokens_per_user": 10}, users=users)

    def check(tx):
        for user in (BOSS, KIM):
            spend(tx, None, user)
        with pytest.raises(Refused, match="daily_tokens_per_user"):
            allowed_models(tx, settings, "default", KIM, HOME)
        assert allowed_models(tx, settings, "default", BOSS, HOME)
        spend(tx, None, BOSS)
        with pytest.raises(Refused, match="your daily_tokens"):
            allowed_models(tx, settings, "default", BOSS, HOME)

    await sqlite.write(check)
    assert has_personal_budgets(configured(users=users)) and not has_personal_budgets(configured())


async def test_older_usage_is_unknown_and_namesakes_are_told_apart(db):
    def check(tx):
        make_room(tx, HOME, KIM, LEE)
        tx.execute(
            "INSERT INTO usage (day, user_id, room_id, model, turns, prompt_tokens,"
            " completion_tokens) VALUES (?, ?, ?, 'default', 1, 5, 5)",
            *(usage.day_of(tx.now), KIM, HOME),
        )
        assert format_cost(usage.spent(tx)) == "unknown"
        spend(tx, "0.004")
        spend(tx, "2", LEE)
        spend(tx, "0", CI)
        return [(r.name, format_cost(r.spent)) for r in report_rows(tx, BOT, "user", "")]

    assert await db.write(check) == [
        (f"Kim ({LEE})", "$2.00"),
        (f"Kim ({KIM})", "$0.0040 + unknown"),
        ("HTTP token ci", "$0.00"),
    ]


async def test_operators_alone_are_warned_once_and_erasure_keeps_the_cost(db, tmp_path, caplog):
    settings = configured(tmp_path, users={KIM: CAP})
    async with open_app(settings, db, Clock(), Health(Clock())) as app:
        feature = app.features.get(Usage)

        async def sent_after(change):
            await db.write(change)
            await feature.send_warnings()
            sql = "SELECT room_id, content FROM outbox ORDER BY seq"
            rows = await db.read(lambda tx: tx.all(sql))
            return [(room, json.loads(content)["body"]) for room, content in rows]

        await db.write(lambda tx: (make_room(tx, HOME, KIM), make_room(tx, WORK, BOSS, KIM)))
        assert not await sent_after(lambda tx: spend(tx, "2.39")) and "80%" not in caplog.text
        assert not await sent_after(lambda tx: spend(tx, "0.01")) and "80%" in caplog.text
        [(room, text)] = await sent_after(lambda tx: make_room(tx, "!direct:x", BOSS))
        assert room == "!direct:x" and "of Kim is at 80%" in text
        assert len(await sent_after(lambda tx: spend(tx, "1"))) == 1
        assert len(await sent_after(lambda tx: spend(tx, None, LEE, label="other"))) == 1
        [_, (_, text)] = await sent_after(lambda tx: spend(tx, None, label="other"))
        assert "price is unknown" in text and caplog.text.count("monthly budget") == 2
        last_month = "UPDATE budget_warnings SET month = '2020-01-01'"
        assert len(await sent_after(lambda tx: tx.execute(last_month))) == 4

        [day] = (await feature.export(KIM))["days_of_usage"]
        assert (day["cost"], day["unpriced_tokens"]) == (3.4, 10)
        before = await db.read(usage.spent)
        await db.write(lambda tx: (spend(tx, "0", None), feature.erase(tx, EraseUser(KIM))))
        after = await db.read(usage.spent)
        assert (after.cost, after.unpriced_tokens) == (before.cost, before.unpriced_tokens)
        assert await feature.export(KIM) == {"days_of_usage": [], "budget_warnings": []}


def run_cli(folder, *arguments, extra=""):
    (folder / "config.toml").write_text(
        f'[matrix]\nuser_id = "{BOT}"\npassword = "p"\n[access]\noperators = ["{BOSS}"]\n'
        f'[storage]\ndir = "."\n[models.default]\nprovider = "ollama"\nname = "m"\n{extra}'
    )
    config = ["--config", str(folder / "config.toml")]
    return CliRunner().invoke(cornbot, [*arguments, *config], catch_exceptions=False)


def test_a_money_budget_over_an_unknown_price_does_not_pass_silently(tmp_path):
    with pytest.raises(ConfigError, match='price of "m" is unknown'):
        run_cli(tmp_path, "check", extra="monthly_cost = 5")
    with pytest.raises(ConfigError, match="output_price is missing"):
        run_cli(tmp_path, "check", extra="input_price = 5")
    overall = "[limits]\nmonthly_cost = 5"
    assert "does not count [models.default]" in run_cli(tmp_path, "check", extra=overall).stderr
    free = f"input_price = 0\noutput_price = 0\n{overall}"
    assert "does not count" not in run_cli(tmp_path, "check", extra=free).stderr


async def test_the_command_line_report(tmp_path):
    async def report(*options):
        return (await asyncio.to_thread(run_cli, tmp_path, "usage", *options)).stdout

    assert json.loads(await report("--json"))["by_day"] == []
    database = await SqliteDatabase.open(tmp_path, Clock())
    await database.write(
        lambda tx: (make_room(tx, HOME, KIM), spend(tx, "1.5"), spend(tx, None, label="[voice]"))
    )
    await database.close()
    lines = [" ".join(line.split()) for line in (await report()).splitlines()]
    assert {"Chat with Kim 2 20 0 $1.50 + unknown", "[voice] 1 10 0 unknown"} <= set(lines)
    assert [row["cost"] for row in json.loads(await report("--json"))["by_model"]] == [1.5, None]


@pytest.mark.parametrize(("name", "is_warned"), [(None, True), ("Topic: trips", False)])
async def test_a_room_that_the_bot_made_gets_warnings_only_if_it_is_a_direct_chat(
    db, tmp_path, name, is_warned
):
    def prepare(tx):
        make_room(tx, HOME, BOT, BOSS)
        rooms.put_state(tx, HOME, "m.room.name", "", BOT, {"name": name} if name else {})
        spend(tx, "2.5")

    settings = configured(tmp_path, users={KIM: CAP})
    async with open_app(settings, db, Clock(), Health(Clock())) as app:
        await db.write(prepare)
        await app.features.get(Usage).send_warnings()
    assert await db.read(lambda tx: tx.value("SELECT COUNT(*) FROM outbox")) == is_warned
