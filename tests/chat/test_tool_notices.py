"""What people are shown of tool calls while they run."""

from cornbot.chat import tool_progress
from cornbot.matrix.render import render


def test_a_long_trail_stays_short_and_its_text_stays_text():
    activity = []
    for number in range(50):
        call = {"id": number, "name": "shell", "arguments": {"command": "<b>*x*\n" * 99}}
        activity.append(("tool.call", call))
        if number < 49:
            activity.append(("tool.result", {"id": number, "is_error": number < 2}))
    content = render(tool_progress.describe(activity, ended=True))
    lines = content["body"].splitlines()
    assert lines[0] == "43 earlier calls, of which 2 failed"
    assert len(lines) == 8 and lines[-1].startswith("⏹ shell <b>*x* <b>") and len(lines[-1]) < 90
    assert "formatted_body" not in content
