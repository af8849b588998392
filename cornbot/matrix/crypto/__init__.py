"""End-to-end encryption for the bot's one device."""

from cornbot.matrix.crypto.service import Crypto
from cornbot.matrix.crypto.values import Audience, Undecryptable

__all__ = ["Audience", "Crypto", "Undecryptable"]
