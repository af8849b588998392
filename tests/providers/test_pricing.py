"""The price arithmetic, with configured prices and with the real price list."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.config.settings import ModelSettings
from cornbot.providers.pricing import cost_of, has_price

NOW = datetime(2025, 11, 1, tzinfo=UTC).timestamp()
SONNET = {"provider": "anthropic", "name": "claude-sonnet-4-5"}
few = settings(max_examples=40, derandomize=True, deadline=None)
counts = st.integers(0, 45_000)
prices = st.decimals(0, 500, places=3)


def call(plain=0, read=0, written=0, written_1h=0, output=0):
    return {
        "prompt_tokens": plain + read + written + written_1h,
        "completion_tokens": output,
        "cached_tokens": read,
        "cache_write_tokens": written + written_1h,
        "cache_write_1h_tokens": written_1h,
    }


async def cost(*calls, **table):
    return await cost_of(ModelSettings(**table), calls, NOW)


@few
@given(st.lists(st.tuples(counts, counts, counts, counts), max_size=4), st.tuples(*[prices] * 4))
async def test_every_token_is_charged_once_at_the_price_of_its_kind(calls, rates):
    names = ("input_price", "cache_read_price", "cache_write_price", "output_price")
    table = dict(zip(names, map(float, rates), strict=True))
    usage = [call(plain, read, written, 0, output) for plain, read, written, output in calls]
    expected = sum(n * rate for each in calls for n, rate in zip(each, rates, strict=True))
    assert await cost(*usage, provider="openai", name="any", **table) * 10**6 == expected


@few
@given(st.builds(call, counts, counts, counts, counts, counts))
async def test_anthropics_prices_give_the_same_cost_configured_as_listed(usage):
    configured = await cost(usage, **SONNET, input_price=3, output_price=15)
    assert configured == await cost(usage, **SONNET)


@few
@given(st.fixed_dictionaries(dict.fromkeys(call(), counts)))
async def test_counts_that_contradict_each_other_stay_between_the_extreme_prices(usage):
    charged = await cost(usage, **SONNET, input_price=10, output_price=0) * 10**6
    assert usage["prompt_tokens"] <= charged <= 20 * usage["prompt_tokens"]


async def test_the_list_prices_each_call_by_its_own_length():
    assert await cost(call(150_000), call(150_000), **SONNET) == Decimal("0.9")
    assert await cost(call(300_000), **SONNET) == Decimal("1.8")


async def test_the_list_knows_openais_cache_and_tells_sellers_by_address():
    assert await cost(call(1000, 1000), provider="openai", name="gpt-4o") == Decimal("0.00375")
    other = {"provider": "openai", "name": "deepseek-chat"}
    assert await cost(call(1000), **other, base_url="https://api.deepseek.com/v1") > 0
    assert await cost(call(1000), **other, base_url="http://127.0.0.1:1/v1") is None


@pytest.mark.parametrize(
    ("provider", "name"), [("ollama", "gpt-4o"), ("openai", "home-made"), ("openai", "whisper-1")]
)
async def test_a_price_that_is_not_known_is_not_zero(provider, name):
    assert await cost(call(1000), provider=provider, name=name) is None
    assert not has_price(ModelSettings(provider=provider, name=name))
