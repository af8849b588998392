"""The notice that asks whether a call may run."""

import json
import re

from cornbot.chat import posting
from cornbot.core.ids import Json
from cornbot.core.session import Session
from cornbot.matrix.mark import Mark
from cornbot.matrix.render import literal
from cornbot.matrix.rooms import Room
from cornbot.matrix.split import split
from cornbot.store import posts, sessions, tool_calls
from cornbot.store.database import Tx
from cornbot.store.tool_calls import Call, State
from cornbot.workspace import ledger

_LONGEST = 6000
_HOW = (
    "Operators: react 👍 or 👎, or reply yes or no. ♾️ or “always” allows it for this conversation."
)
_REPEAT = "**This very call was started once already**, before the answer was interrupted."
_OUTCOMES = {
    ledger.EXPIRED: "Denied: no answer in time.",
    ledger.UNSHOWN: "Denied: the file could not be posted.",
    ledger.WITHDRAWN: "Withdrawn.",
}
_FIRST = ("path", "command", "old_text")


def exactly(arguments: Json) -> str | None:
    """Markdown that hides nothing of the arguments, or None if that would be too long."""
    blocks = []
    for key in sorted(arguments, key=lambda key: (key not in _FIRST, key != "path", key)):
        value = arguments[key]
        if isinstance(value, str) and _is_visible(value):
            label, text = "", value
        else:
            # Escapes bring out the characters that hide or reorder text.
            text = json.dumps(value, ensure_ascii=False, indent=1)
            label, text = " (JSON)", text if _is_visible(text) else json.dumps(value, indent=1)
        if len(text) > _LONGEST:
            return None
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
        blocks.append(f"{literal(json.dumps(key)[1:-1])}{label}:\n{fence}\n{text}\n{fence}")
    whole = "\n\n".join(blocks) or "It has no arguments."
    return whole if len(whole) <= _LONGEST and len(split(whole * 2)) == 1 else None


def _is_visible(text: str) -> bool:
    return bool(text.strip()) and text.replace("\n", "").replace("\t", "").isprintable()


def ask(tx: Tx, call: Call, where: Session) -> None:
    assert where.room_id
    repeat = tool_calls.has_lost_twin(tx, call, ())
    _post(tx, call, where, call.id, f"{_REPEAT}\n\n{_HOW}" if repeat else _HOW)
    tool_calls.mark_asked(tx, call.id, where.key)
    arguments = json.loads(call.arguments)
    if exactly(arguments) is None:
        data = json.dumps({"tool": call.tool, "arguments": arguments}, indent=2).encode()
        place = where.room_id, where.thread_root
        name = f"{call.tool}.json"
        posts.add(tx, posts.Post(call.id, call.session_key, call.message_id, *place, name, data))


def close(tx: Tx, call: Call) -> None:
    """Edit the question, so that it no longer looks open."""
    result = ledger.WITHDRAWN if call.state == State.ASKING else call.result or ""
    outcome = call.verdict or _OUTCOMES.get(result, "Closed.")
    if call.asked_in and (where := sessions.find(tx, call.asked_in)):
        _post(tx, call, where, f"{call.id}.closed", f"**{literal(outcome)}**")
    tool_calls.mark_asked(tx, call.id, None)


def _post(tx: Tx, call: Call, where: Session, txn_id: str, ending: str) -> None:
    origin = sessions.get(tx, call.session_key)
    opening = f"Approval needed to run **{literal(call.tool)}** in {literal(call.workspace)}"
    if origin.room_id and origin.key != where.key:
        name = Room(tx, origin.room_id).state("m.room.name").get("name")
        named = f" ({' '.join(name.split())[:80]})" if isinstance(name, str) else ""
        opening += literal(f", for {call.user} in {origin.room_id}{named}")
    body = exactly(json.loads(call.arguments)) or (
        f"The call is too long to show here. Read it in the file {literal(call.tool)}.json below."
    )
    posting.post(tx, where, txn_id, f"{opening}.\n\n{body}\n\n{ending}", Mark(), slot=call.id)
