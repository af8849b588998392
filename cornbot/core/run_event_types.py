"""The names of the event types in a run's log that cornbot itself writes or acts on."""

# Only the runtime writes these. Executors may not use them.
START = "start"
DONE = "done"
RETRY = "retry"  # text streamed since the last durable message is void
QUEUED = "queued"  # waiting for a free slot on the model
CONTEXT_WAITING = "context.waiting"
CONTEXT_READY = "context.ready"
RESERVED = frozenset({START, DONE, RETRY, QUEUED, CONTEXT_WAITING, CONTEXT_READY})

# Written by the built-in executors. Any other executor may use them to the same effect.
TEXT_DELTA = "text.delta"
THINKING = "thinking"
NOTICE = "notice"  # durable; a remark about the answer, shown with it
MODEL_STEP = "model.step"  # durable; the whole output of one model call
TOOL_CALL = "tool.call"  # payload: id, name, arguments
TOOL_APPROVAL = "tool.approval"  # a call waits for an operator
TOOL_RESULT = "tool.result"  # payload: id, name, is_error, text
