import json
import urllib.error
import urllib.request

import pytest

import cowo
from cowo.testing import Reply, scripted_model


def test_a_schema_that_is_not_strict_is_refused(scripted_model):
    loose = {"type": "object", "properties": {"a": {"type": "string"}}}
    body = {"model": "m", "input": [], "text": {"format": {"schema": loose, "strict": True}}}
    with pytest.raises(urllib.error.HTTPError, match="400") as raised:
        urllib.request.urlopen(f"{scripted_model.url}/responses", json.dumps(body).encode())
    with raised.value as response:
        assert json.load(response)["error"]["code"] == "invalid_json_schema"


@pytest.mark.codex
def test_a_streamed_answer_arrives_whole():
    with scripted_model(lambda request: Reply("one two three", deltas=5)):
        assert cowo.run(cowo.agent("count")) == "one two three"


@pytest.mark.codex
def test_a_broken_reply_function_fails_the_test():
    with pytest.raises(ZeroDivisionError), scripted_model(lambda request: 1 / 0):
        cowo.dag(cowo.task("q")).run(return_exceptions=True)


@pytest.mark.codex
def test_each_block_has_its_own_budget():
    cowo.spent.total = 5
    with scripted_model():
        cowo.run(cowo.agent("q"))
        assert (cowo.spent.spent(), cowo.spent.total) == (1000, None)
    assert (cowo.spent.spent(), cowo.spent.total) == (0, 5)
