import pytest

from cowo._codex.turns.observations import Observations


@pytest.mark.parametrize("script", ["tools.exec_command({})", 'tools["exec_command"]({})'])
def test_a_command_in_javascript_that_left_no_item_is_unknown(script):
    seen = []
    observations = Observations("/", forked=False, notice=seen.append)
    for item in (
        {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": script},
        {"type": "custom_tool_call_output", "call_id": "c", "output": ""},
    ):
        observations.read("rawResponseItem/completed", {"item": item})
    assert [each.kind for each in seen] == ["call", "unknown"]
