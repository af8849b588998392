"""Asking the features for their prompt parts and tools."""

import pytest

from cornbot.core.errors import Refused
from cornbot.core.executor_types import Tool
from cornbot.feature import Feature, PromptPart, TurnContext
from cornbot.feature_set import FeatureSet

TURN = TurnContext(None, "run", "answer", None, None, (), None, None)


class Named(Feature):
    def __init__(self, name, error=None):
        self._name, self._error = name, error

    async def prompt(self, turn):
        if self._error:
            raise self._error
        return [PromptPart(self._name)]

    async def tools(self, turn):
        return [Tool(self._name, "", {}, None)]


async def test_a_feature_with_a_bug_is_left_out_whole_and_the_others_keep_their_order(caplog):
    features = FeatureSet([Named("first"), Named("broken", KeyError()), Feature(), Named("last")])
    additions = await features.turn_additions(TURN)
    assert [part.text for part in additions.parts] == ["first", "last"]
    assert [tool.name for tool in additions.tools] == ["first", "last"]
    assert "without Named, which raised KeyError" in caplog.text


async def test_a_feature_can_refuse_the_turn():
    with pytest.raises(Refused, match="Not here"):
        await FeatureSet([Named("strict", Refused("Not here"))]).turn_additions(TURN)
