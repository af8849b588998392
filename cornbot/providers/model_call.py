"""Make the model calls of one turn, and count their tokens.

When a server refuses a prompt for its tools, pictures, reasoning or size, the call is made again
without them or with less history. Other failures are left to the runtime to retry.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from cornbot.core import run_event_types
from cornbot.core.clock import Clock
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Turn
from cornbot.core.model_output_envelope import RuntimeMessage, Usage
from cornbot.core.token_estimates import calibration, text_tokens
from cornbot.providers import errors, prompt_normalization, prompt_size, truncation
from cornbot.providers.conversation_format import Entry, Question, Step
from cornbot.providers.interface import HEARTBEAT_S, Output, Prompt, Provider, text_delta
from cornbot.providers.strip_reasoning import ReasoningStripper
from cornbot.providers.tool_images import with_tool_images

_MOST_SHORTENINGS = 4
_LONGEST_ANSWER = 1_000_000
"""Characters after which the connection is closed, in case a server never stops."""


class ModelCaller:
    """Makes the model calls of one turn. `text`, `output` and `usage` describe the latest call."""

    def __init__(self, provider: Provider, clock: Clock, turn: Turn, takes_tools: bool) -> None:
        self._provider = provider
        self._clock = clock
        self._turn = turn
        self._room: int | None = None
        self._shortenings = 0
        self._without_reasoning = 0
        """How many leading entries of the dialogue are sent without their reasoning."""
        self.takes_tools = takes_tools
        self.images_rejected = False
        self.text = ""
        self.output = Output()
        self.usage = Usage()

    async def call(
        self, dialogue: Sequence[Entry], may_call: bool
    ) -> AsyncGenerator[RuntimeMessage, None]:
        prompt = self._prompt(dialogue, may_call)
        while True:
            began = False
            try:
                async with aclosing(self._stream(prompt)) as messages:
                    async for message in messages:
                        began = True
                        yield message
                return
            except ModelError as error:
                if began or not self._degrade_prompt(error, prompt, len(dialogue)):
                    raise
                refused, prompt = prompt, self._prompt(dialogue, may_call)
                if prompt == refused:
                    raise

    def _degrade_prompt(self, error: ModelError, prompt: Prompt, entries: int) -> bool:
        """Leave what the server refused out of later prompts. Return False if that cannot help."""
        has_images = any(isinstance(entry, Question) and entry.images for entry in prompt.dialogue)
        if isinstance(error, errors.ToolsRejected) and prompt.tools:
            self.takes_tools = False
        elif isinstance(error, errors.ImagesRejected) and has_images:
            self.images_rejected = True
        elif isinstance(error, errors.ReasoningRejected):
            # Reasoning is valid only after the prompt that produced it, and truncation or a restart
            # has changed that prompt.
            self._without_reasoning = entries
        elif isinstance(error, errors.Overflow) and self._shortenings < _MOST_SHORTENINGS:
            # Our token count is only an estimate and was too low, so shrink the prompt.
            self._shortenings += 1
            share = min(error.accepted_share * 0.8, 0.6)
            self._room = int(prompt_size.size(prompt.dialogue) * share)
        else:
            return False
        return True

    def _prompt(self, dialogue: Sequence[Entry], may_call: bool) -> Prompt:
        turn, model = self._turn, self._turn.model
        tools = turn.tools if self.takes_tools else ()
        dialogue = [
            *prompt_normalization.without_reasoning(dialogue[: self._without_reasoning]),
            *dialogue[self._without_reasoning :],
        ]
        sees = not self.images_rejected and model.vision is not False
        if not sees:
            dialogue = list(prompt_normalization.without_images(dialogue))
        room = self._room
        # The runtime has fitted the history's text into the context, but did not count tool calls
        # and their results.
        if room is None and any(isinstance(entry, Step) and entry.calls for entry in dialogue):
            room = (model.context_tokens or 0) - prompt_size.output_reserve(model)
            room = int(room / calibration(turn.history, model))
            room -= prompt_size.preamble_tokens(turn.system_prompt, tools)
        if room is not None:
            if sees:
                room -= prompt_size.size(with_tool_images(dialogue)) - prompt_size.size(dialogue)
            dialogue = truncation.fit(dialogue, room)
        if sees:
            dialogue = with_tool_images(dialogue)
        if not tools:
            dialogue = list(prompt_normalization.without_calls(dialogue))
        return Prompt(
            model,
            turn.system_prompt,
            prompt_normalization.alternating(dialogue),
            tools,
            may_call,
            turn.on_activity,
        )

    async def _stream(self, prompt: Prompt) -> AsyncGenerator[RuntimeMessage, None]:
        """Make one request. If it fails or is stopped, still report the tokens it has cost."""
        output, generated = Output(), list[str]()
        try:
            async with aclosing(self._read(prompt, output, generated)) as messages:
                async for message in messages:
                    yield message
        except BaseException as error:
            started = output.prompt_tokens or output.calls or output.reasoning or any(generated)
            # A request that the server rejected costs nothing. A request that we stopped may be
            # billed, because the server may already have read the prompt.
            if started or not isinstance(error, ModelError):
                output.finish = None
                self._turn.on_usage(_usage(prompt, output, generated))
            raise
        self.output, self.usage = output, _usage(prompt, output, generated)

    async def _read(
        self, prompt: Prompt, output: Output, generated: list[str]
    ) -> AsyncGenerator[RuntimeMessage, None]:
        """Yield the answer's text as it comes. `generated` collects it, with the reasoning."""
        answer = ReasoningStripper()
        written, thought, last_sent = 0, False, self._clock.monotonic()
        async with aclosing(self._provider.stream(prompt, output)) as deltas:
            async for delta in deltas:
                prompt.on_activity()
                generated.append(delta.text + delta.thought)
                text, now = answer.feed(delta.text), self._clock.monotonic()
                begins = (delta.thinking or answer.thinking) and not thought
                # Tell readers of the run's log that the model is still reasoning or writing a call.
                if begins or (not text and now - last_sent > HEARTBEAT_S):
                    thought, last_sent = True, now
                    yield RuntimeMessage(run_event_types.THINKING, {})
                if text:
                    last_sent = now
                    yield text_delta(text)
                written += len(delta.text) or 1
                if written > _LONGEST_ANSWER:
                    output.finish = "length"
                    break
        if output.finish is None:
            raise errors.broke_off(prompt.model)
        if text := answer.end():
            yield text_delta(text)
        self.text = answer.whole()


def _usage(prompt: Prompt, output: Output, generated: list[str]) -> Usage:
    """Return one call's usage. Counts that the server omits are estimated, for the budgets."""
    read = output.prompt_tokens or (
        prompt_size.preamble_tokens(prompt.system, prompt.tools) + prompt_size.size(prompt.dialogue)
    )
    written = output.completion_tokens
    # Estimate the count if the stream did not finish, because the reported one is too low.
    # Anthropic, for example, reports 1 output token until the stream ends.
    if not written or output.finish is None:
        calls = (call.name + call.arguments for call in output.calls)
        written = max(written, text_tokens("".join([*generated, *calls])))
    usage = Usage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
    if output.cached_tokens:
        usage["cached_tokens"] = output.cached_tokens
    if output.cache_write_tokens:
        usage["cache_write_tokens"] = output.cache_write_tokens
    if output.cache_write_1h_tokens:
        usage["cache_write_1h_tokens"] = output.cache_write_1h_tokens
    return usage
