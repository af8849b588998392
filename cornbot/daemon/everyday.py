"""Wiring for attachments, reminders, notes and a room's manners."""

from functools import partial

from cornbot.chat.commands import room_settings
from cornbot.chat.empty_rooms import leave_emptied_rooms, notice_departure
from cornbot.chat.forgetting import forget, withdraw
from cornbot.chat.greeting import greet
from cornbot.context import ChatParts, Parts
from cornbot.db import rooms
from cornbot.features.attachments.attachment_reader import AttachmentReader
from cornbot.features.attachments.preprocess import AttachmentPreprocessor
from cornbot.features.notes import commands as notes
from cornbot.features.notes.feature import notes_context
from cornbot.features.reminders import commands as reminders
from cornbot.features.reminders.delivery import deliver_reminders
from cornbot.features.reminders.tools import ReminderTools
from cornbot.features.usage import commands as usage


def install_turns(parts: Parts) -> None:
    bot = parts.settings.current.matrix.user_id
    parts.env.contexts.append(partial(notes_context, parts.db, bot))
    parts.env.contexts.append(ReminderTools(parts.db, parts.settings))


def install_chat(parts: Parts, chat: ChatParts) -> None:
    settings, db, clock, hooks = parts.settings, parts.db, parts.clock, chat.hooks
    files = AttachmentReader(settings, db, clock, parts.env.models, chat.client)
    hooks.preparers.append(AttachmentPreprocessor(db, clock, chat.reader, chat.backfill, files))
    for module in (room_settings, notes, reminders, usage):
        for command in module.COMMANDS:
            hooks.commands.append(command)
    hooks.observers += [partial(greet, settings, chat.bot), notice_departure, withdraw]
    hooks.forgetters.append(partial(forget, hooks))
    chat.services.append(partial(deliver_reminders, settings, db, clock, chat.bot))
    db.signals.declare_local(rooms.MEMBER_LEFT)
    chat.services.append(partial(leave_emptied_rooms, db, clock, chat.client))
