"""Split the console's lists into numbered pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from cornbot.route_types import ApiError, ApiRequest

T = TypeVar("T")
_MOST_DIGITS = 9


@dataclass(frozen=True, slots=True)
class Page:
    """One page of a list of `total` items."""

    parameter: str
    """The query parameter that chooses the page. A view with several lists has one for each."""
    number: int
    """Counted from 1."""
    size: int
    total: int

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size

    def of(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.offset : self.offset + self.size]


def requested_page(
    call: ApiRequest, total: int, size: int, *, parameter: str = "page", showing: int = 0
) -> Page:
    """Return the page that was asked for, or else the one with the item at the index `showing`.

    A number past the end gives the last page, since a list can shrink while it is being read.
    """
    text = call.request.query.get(parameter)
    if text is None:
        number = showing // size + 1
    elif text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS:
        number = int(text)
    else:
        raise ApiError(400, "invalid_request", f"{parameter}: It must be a page number, such as 2.")
    last = (total - 1) // size + 1
    return Page(parameter, max(1, min(number, last)), size, total)
