"""Write the message that asks an operator whether a tool call may run."""

import json
from collections.abc import Sequence

from cornbot.core.ids import Json, UserId
from cornbot.core.session_types import Session
from cornbot.db import pending_uploads, sessions
from cornbot.db.interface import Tx
from cornbot.features.approvals import tool_approval, tool_call_queries
from cornbot.features.approvals.tool_call_queries import CallState, StoredCall
from cornbot.features.approvals.visible_arguments import (
    visible_arguments,
    visible_diff_line,
    visible_json,
)
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.render import code_block, escape_markdown
from cornbot.matrix.room_state_view import Room
from cornbot.matrix.split_markdown import split

_MAX_CHARS = 6000
_MAX_DIFF_CHARS = 2500
_MAX_MENTIONED = 10
_INSTRUCTIONS = "react 👍 or 👎, or reply yes or no. ♾️ or “always” allows it for this conversation."
_REPEAT_WARNING = "**The same call was started once already**, before the answer was interrupted."
_OUTCOMES = {
    tool_approval.EXPIRED: "Denied: no answer in time.",
    tool_approval.NOT_SHOWN: "Denied: the file could not be posted.",
    tool_approval.WITHDRAWN: "Withdrawn.",
}


def render_arguments(arguments: Json) -> str | None:
    """Return Markdown that shows the arguments in full, or None if that would be too long."""
    blocks = []
    for shown in visible_arguments(arguments):
        if len(shown.text) > _MAX_CHARS:
            return None
        blocks.append(f"{escape_markdown(shown.name)}{shown.label}:\n{code_block(shown.text)}")
    whole = "\n\n".join(blocks) or "It has no arguments."
    return whole if len(whole) <= _MAX_CHARS and len(split(whole * 2)) == 1 else None


def render_diff(diff: str) -> str:
    """Return Markdown for the start of a diff. A line that could hide something is escaped."""
    lines, size = diff.split("\n"), 0
    shown: list[str] = []
    for line in map(visible_diff_line, lines):
        if (size := size + len(line) + 1) > _MAX_DIFF_CHARS:
            break
        shown.append(line)
    block = code_block("\n".join(shown)).replace("\n", "diff\n", 1) if shown else ""
    rest = len(lines) - len(shown)
    ending = f"\n\nThe diff has {rest:,} more lines, which are not shown." if rest else ""
    return f"The change:\n{block}{ending}"


def ask(tx: Tx, call: StoredCall, where: Session, operators: Sequence[UserId]) -> None:
    """Post the request, mentioning the operators. Long arguments follow as a file."""
    assert where.room_id
    mentioned, room = list(operators[:_MAX_MENTIONED]), Room(tx, where.room_id)
    names = escape_markdown(", ".join(map(room.display_name, mentioned)))
    ending = f"{names}: {_INSTRUCTIONS}"
    if tool_call_queries.has_interrupted_duplicate(tx, call, ()):
        ending = f"{_REPEAT_WARNING}\n\n{ending}"
    # Phones stay silent for an m.notice, even one that mentions their owner.
    notifying = {"msgtype": "m.text", "m.mentions": {"user_ids": mentioned}}
    _post(tx, call, where, call.id, ending, notifying)
    tool_call_queries.mark_asked(tx, call.id, where.key)
    arguments = json.loads(call.arguments)
    if render_arguments(arguments) is None:
        data = visible_json({"tool": call.tool, "arguments": arguments}).encode()
        place = where.room_id, where.thread_root
        name = f"{call.tool}.json"
        pending_uploads.add(
            tx,
            pending_uploads.PendingUpload(
                call.id, call.session_key, call.message_id, *place, name, data
            ),
        )


def close(tx: Tx, call: StoredCall, *, hide_call: bool = False) -> None:
    """Edit the request to show its outcome. `hide_call` is for a call that is being erased."""
    result = tool_approval.WITHDRAWN if call.state == CallState.ASKING else call.result or ""
    outcome = call.verdict or _OUTCOMES.get(result, "Closed.")
    if call.asked_in and (where := sessions.find(tx, call.asked_in)):
        txn_id, ending = f"{call.id}.closed", f"**{escape_markdown(outcome)}**"
        if hide_call:
            posting.post(tx, where, txn_id, ending, EventMetadata(), slot=call.id)
        else:
            _post(tx, call, where, txn_id, ending)
    tool_call_queries.mark_asked(tx, call.id, None)


def _post(
    tx: Tx, call: StoredCall, where: Session, txn_id: str, ending: str, extra: Json | None = None
) -> None:
    origin = sessions.get(tx, call.session_key)
    tool = escape_markdown(call.tool)
    opening = f"Approval needed to run **{tool}** in {escape_markdown(call.workspace)}"
    if origin.room_id and origin.key != where.key:
        # Anyone can pick any display name, so the operator is given the asker's id.
        room = Room(tx, origin.room_id).name or "a room without a name"
        opening += escape_markdown(f", for {call.user} in {room}")
    body = render_arguments(json.loads(call.arguments)) or (
        f"The call is too long to show here. Read it in the file {tool}.json below."
    )
    text = f"{opening}.\n\n{body}\n\n{ending}"
    if call.diff:
        with_diff = f"{opening}.\n\n{body}\n\n{render_diff(call.diff)}\n\n{ending}"
        # An operator reacts or replies to one event, so leave the diff out if it needs a second
        # one.
        text = with_diff if len(split(with_diff)) == 1 else text
    posting.post(tx, where, txn_id, text, EventMetadata(), slot=call.id, extra=extra)
