"""The model of a chaos run. What it writes is a function of the request alone."""

import json
import time

from bench.chaos import script
from bench.chaos.evidence import Request
from tests.support.lifecycle import is_topic_question
from tests.support.model import Call, Reply


def record(request):
    messages = []
    for message in request.messages:
        messages.append((message.role, message.text))
        messages += [("call", json.dumps(call.arguments)) for call in message.calls]
    return Request(time.time(), request.system, messages)


def reply_to(request):
    if is_topic_question(request):
        sessions = {script.session_of(label[1:]) for label in script.labels_in(request.text)}
        topic = f"Subject {min(sessions, default=0)}"
        return json.dumps({"topic": topic, "confidence": 0.9, "summary": "Some questions."})
    waiting = []
    for role, text in request.dialogue:
        if role == "user" and "<record>" not in text:
            waiting += script.QUESTION.findall(text)
        elif role == "assistant" and script.names_in(text, script.REPLY):
            waiting = []
    made = [call.arguments for message in request.messages for call in message.calls]
    wanted = [_call_for(opening, name) for opening, name in waiting if opening != script.ASK]
    if calls := [call for call in wanted if call.arguments not in made]:
        return Reply(*calls)
    sentences = script.answer([name for _, name in waiting])
    return Reply(*sentences, pace=0.15 if len(sentences) > 3 else 0)


def _call_for(opening, name):
    if opening == script.REMIND:
        return Call("set_reminder", {"text": script.reminder(name), "in_minutes": 0.05})
    change = {"old_text": script.TALLY, "new_text": script.TALLY + script.MARK}
    return Call("edit_file", {"path": script.tally_file(name), **change})
