"""Whether a message is meant for the bot."""

from dataclasses import dataclass

from cornbot.core.ids import UserId
from cornbot.matrix.events import RoomMessage


@dataclass(frozen=True, slots=True)
class AddressingContext:
    """What is known around a message."""

    bot: UserId
    private: bool
    listen: str | None = None
    """`all` or `mentions`, where /listen has set one."""
    followed: UserId | None = None
    """The only person who writes in this thread, if the bot has been asked in it."""


def is_addressed_to_bot(message: RoomMessage, named: bool, around: AddressingContext) -> bool:
    if named or around.bot in message.mentions:
        return True
    if around.listen in ("all", "mentions"):
        return around.listen == "all"
    if around.private:
        return True
    # Once two people talk in a thread, most of what they say is to each other.
    return around.followed == message.sender and not message.mentions - {message.sender}
