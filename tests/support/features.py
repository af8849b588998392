"""Small features for tests of the runtime."""

from cornbot.feature import Feature


class OfferedTools(Feature):
    """Offers whatever `get_tools()` returns at each turn."""

    def __init__(self, get_tools):
        self._get_tools = get_tools

    async def tools(self, turn):
        return self._get_tools()
