"""The text that a run's messages add up to."""

from cornbot.core import event_types


class Output:
    """Deltas stand in for a message until its durable form replaces them."""

    def __init__(self, settled: str = "") -> None:
        self._settled = [settled] if settled else []
        self._deltas: list[str] = []

    def add(self, event_type: str, durable: bool, text: str | None) -> None:
        if event_type == event_types.RETRY:
            self._deltas.clear()
        elif text and not durable:
            self._deltas.append(text)
        elif text:
            if event_type == event_types.NOTICE and self._deltas:
                self._settled.append("".join(self._deltas))
            self._settled.append(text)
            self._deltas.clear()

    @property
    def settled(self) -> str:
        return "\n\n".join(self._settled)

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in (*self._settled, "".join(self._deltas)) if part)
