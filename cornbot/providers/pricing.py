"""Work out what model calls cost, in US dollars. None stands for an unknown price.

A model's configured prices go first. Otherwise the prices come from the list that ships with
genai-prices, which needs no network. Loading that list takes about a quarter of a second, so it
is imported only here, and only for a model that it may know.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Self

from cornbot.config.settings import ModelSettings
from cornbot.core.errors import where_raised
from cornbot.core.ids import Json
from cornbot.core.token_usage import output_tokens

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

log = logging.getLogger(__name__)

# What Anthropic charges for a cached token, as multiples of the input price.
_ANTHROPIC_READ = Decimal("0.1")
_ANTHROPIC_WRITE = Decimal("1.25")
_ANTHROPIC_WRITE_1H = Decimal(2)


@dataclass(frozen=True, slots=True)
class _Tokens:
    """The tokens of one call, named as in genai-prices.

    `input_tokens` includes the cache's reads and writes, and the writes include the 1-hour ones.
    """

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0

    @classmethod
    def from_usage(cls, usage: Json) -> Self:
        """Cap the cache counts at the prompt's size, so that the cost cannot become negative."""
        prompt = int(usage.get("prompt_tokens", 0))
        read = min(int(usage.get("cached_tokens", 0)), prompt)
        written = min(int(usage.get("cache_write_tokens", 0)), prompt - read)
        written_1h = min(int(usage.get("cache_write_1h_tokens", 0)), written)
        return cls(prompt, output_tokens(usage), read, written, written_1h)


async def cost_of(model: ModelSettings | None, calls: Sequence[Json], now: float) -> Decimal | None:
    """Return the cost of the calls' usage. `model` is None if a reload has removed it.

    Each call is priced alone, because some models charge more for a long prompt.
    """
    if model is None:
        return None
    counts = [_Tokens.from_usage(call) for call in calls]
    if model.input_price is not None:
        return sum((_configured_cost(model, tokens) for tokens in counts), Decimal(0))
    if not counts or not _may_be_listed(model):
        return None
    try:
        return await asyncio.to_thread(_listed_cost, model, counts, now)
    except Exception as error:
        # The answer is stored together with its cost, so raising here would lose the answer.
        log.error("Looking up the price of %s raised %s", model.name, where_raised(error))
        return None


def has_price(model: ModelSettings) -> bool:
    """Whether the model's price is known. This may load the price list, which blocks."""
    if model.input_price is not None:
        return True
    return _may_be_listed(model) and _look_up(model, _Tokens(1, 1), None) is not None


def is_free(model: ModelSettings) -> bool:
    cache_prices = model.cache_read_price or model.cache_write_price
    return model.input_price == 0 and model.output_price == 0 and not cache_prices


def _configured_cost(model: ModelSettings, tokens: _Tokens) -> Decimal:
    input_price = Decimal(str(model.input_price))

    def cache_price(configured: float | None, anthropic_factor: Decimal) -> Decimal:
        if configured is not None:
            return Decimal(str(configured))
        return input_price * (anthropic_factor if model.provider == "anthropic" else 1)

    uncached = tokens.input_tokens - tokens.cache_read_tokens - tokens.cache_write_tokens
    short_writes = tokens.cache_write_tokens - tokens.cache_write_1h_tokens
    return (
        uncached * input_price
        + tokens.cache_read_tokens * cache_price(model.cache_read_price, _ANTHROPIC_READ)
        + short_writes * cache_price(model.cache_write_price, _ANTHROPIC_WRITE)
        + tokens.cache_write_1h_tokens * cache_price(model.cache_write_price, _ANTHROPIC_WRITE_1H)
        + tokens.output_tokens * Decimal(str(model.output_price))
    ) / 1_000_000


def _may_be_listed(model: ModelSettings) -> bool:
    # The list has Ollama's models too, but at the prices of companies that host them.
    return model.provider != "ollama"


def _listed_cost(model: ModelSettings, calls: Sequence[_Tokens], now: float) -> Decimal | None:
    total = Decimal(0)
    for tokens in calls:
        found = _look_up(model, tokens, datetime.fromtimestamp(now, UTC))
        if found is None:
            return None
        total += found.total_price
    return total


def _look_up(
    model: ModelSettings, tokens: _Tokens, when: datetime | None
) -> "PriceCalculation | None":
    from genai_prices import Usage, calc_price
    from genai_prices.data_snapshot import get_snapshot

    # If the price list does not know `base_url`, assume a proxy for the configured provider. A
    # plugin's executor has no known provider, so its price is found by the model's name alone.
    seller = model.provider if model.provider in ("anthropic", "openai") else None
    if model.base_url:
        with suppress(LookupError):
            seller = get_snapshot().find_provider(None, None, model.base_url).id
    try:
        found = calc_price(
            Usage(**asdict(tokens)), model.name, provider_id=seller, genai_request_timestamp=when
        )
    except LookupError:
        return None
    # Some entries have no price for tokens, and would come out as free.
    return found if found.model_price.input_mtok is not None else None
