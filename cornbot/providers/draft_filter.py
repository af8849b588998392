"""Hold back streamed text that may turn out to be a tool call or the model's reasoning."""

from cornbot.core import run_event_types
from cornbot.core.clock import Clock
from cornbot.core.model_output_envelope import RuntimeMessage
from cornbot.providers import tool_calls_in_text
from cornbot.providers.interface import HEARTBEAT_S, text_delta
from cornbot.providers.strip_reasoning import after_unopened_reasoning, ends_near_closing_tag


class DraftFilter:
    """Keeps text out of the streamed draft while it may still be a tool call or reasoning."""

    def __init__(self, clock: Clock, expect_call: bool, expect_reasoning: bool) -> None:
        self._clock = clock
        self._expect_call = expect_call
        self._expect_reasoning = expect_reasoning
        self._skips_reasoning = False
        self._text = ""
        self._last_sent = clock.monotonic()
        self.is_holding = True

    def had_reasoning(self) -> bool:
        return after_unopened_reasoning(self._text) is not None

    def filter(self, message: RuntimeMessage) -> RuntimeMessage | None:
        if message.event_type != run_event_types.TEXT_DELTA:
            return message
        self._text += message.text or ""
        if not self.is_holding:
            return message
        # Searching all of a long text again for every piece would take quadratic time.
        if self._expect_reasoning and ends_near_closing_tag(self._text, len(message.text or "")):
            self._expect_reasoning = not self.had_reasoning()
            self._skips_reasoning = not self._expect_reasoning
        answer = after_unopened_reasoning(self._text) if self._skips_reasoning else self._text
        may_be_call = self._expect_call and tool_calls_in_text.may_be_call(answer or "")
        if answer and not self._expect_reasoning and not may_be_call:
            self.is_holding = False
            return text_delta(answer)
        # The runtime must not mistake text that is held back for silence.
        if self._clock.monotonic() - self._last_sent > HEARTBEAT_S:
            self._last_sent = self._clock.monotonic()
            return RuntimeMessage(run_event_types.THINKING, {})
        return None
