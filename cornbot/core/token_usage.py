"""Add up the token counts that providers report for their calls."""

from collections import Counter
from collections.abc import Iterable

from cornbot.core.ids import Json

_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


def output_tokens(usage: Json) -> int:
    """Return the completion tokens of a usage report, which may give only a total."""
    rest = usage.get("total_tokens", 0) - usage.get("prompt_tokens", 0)
    return int(max(usage.get("completion_tokens", 0), rest))


def sum_calls(calls: Iterable[Json]) -> Json:
    """Add up the token counts of model calls. Cache counts are left out: only pricing uses them."""
    total = Counter[str]()
    for call in calls:
        total.update({name: call[name] for name in _TOKEN_COUNTS if call.get(name)})
    return dict(total)
