"""Whether a message is meant for the bot."""

from dataclasses import dataclass

from cornbot.core.ids import UserId
from cornbot.matrix.events import Message


@dataclass(frozen=True, slots=True)
class Setting:
    """What is known around a message."""

    bot: UserId
    private: bool
    listen: str | None = None
    """`all` or `mentions`, where /listen has set one."""
    replies_to: UserId | None = None
    followed: UserId | None = None
    """The only person who writes in this thread, if the bot has been asked in it."""


def addressed(message: Message, named: bool, setting: Setting) -> bool:
    if named or setting.bot in message.mentions or setting.replies_to == setting.bot:
        return True
    if setting.listen in ("all", "mentions"):
        return setting.listen == "all"
    if setting.private:
        return True
    # Once two people talk in a thread, most of what they say is to each other.
    return setting.followed == message.sender and not message.mentions - {message.sender}
