import json
import re

import pytest

from cowo import Usage
from cowo.testing import Call, Fault, Reply, invent, scripted_model
from tests.support import cowo_command

pytestmark = pytest.mark.codex
LIVE = "schema", "tool", "cache", "history", "bill"


class Service:
    """Bills by size, caches by key, and does as the prompts ask."""

    def __init__(self, *, caches=True):
        self._caches, self._sizes = caches, {}

    def __call__(self, request):
        tokens, key = request.size // 4, request.body["prompt_cache_key"]
        cached = min(tokens, self._sizes.get(key, 0)) * self._caches
        self._sizes[key], usage = tokens, Usage(tokens, cached, 50)
        if request.schema:
            return Reply(invent(request.schema), usage=usage)
        outputs = [item["output"] for item in request.body["input"] if "output" in item]
        if not outputs:
            return Reply(calls=[Call("locker_code", {"locker": 7})], usage=usage)
        return Reply(re.findall(r"\d{6}", str(outputs))[-1], usage=usage)


def doctor(reply, **how):
    with scripted_model(reply, model="gpt-6.2-sol", **how) as model:
        ran = cowo_command("doctor", "--live", "--json", model=model)
    checks = {check["name"]: check for check in json.loads(ran.stdout)["checks"]}
    return model, ran, {name: checks[name] for name in LIVE}


@pytest.mark.parametrize("login", ["key", "chatgpt"])
def test_all_is_confirmed_for_a_few_cents(login):
    model, ran, checks = doctor(Service(), login=login)
    assert ran.returncode == 0, checks
    assert re.search(r"to gpt-6-luna.*strict cap.*\$0\.0\d at most", ran.stderr)
    assert {request.body["model"] for request in model.requests} == {"gpt-6-luna"}
    assert (len(model.requests), model.peak) == (5, 1)
    source, fork, rebuilt = (request.body["prompt_cache_key"] for request in model.requests[2:])
    assert source == fork != rebuilt
    assert f"{model.billed.input:,} input" in checks["bill"]["detail"]
    assert float(re.search(r"\$([\d.]+)", checks["bill"]["detail"])[1]) < 0.05


def test_each_failure_has_its_line():
    service = Service(caches=False)

    def reply(request):
        if request.body["model"] == "gpt-6-luna":
            return Fault.unknown_model()
        if request.schema or "Be brief." in request.instructions:
            return Fault(400, "Not like that.")
        return service(request)

    _, ran, checks = doctor(reply, login="key")
    assert ran.returncode == 1 and "to gpt-6.2-sol" in ran.stderr
    assert [name for name in LIVE if checks[name]["ok"]] == ["tool", "bill"]
    assert "Not like that." in checks["history"]["detail"] and checks["cache"]["fix"]


def test_a_dear_model_is_stopped():
    def reply(request):
        return Reply(calls=[Call("locker_code", {"locker": 7})], usage=Usage(3_000, 0, 12_000))

    model, ran, checks = doctor(reply, login="key")
    assert ran.returncode == 1 and model.billed.total <= 45_000
    assert "budget" in checks["schema"]["detail"].lower()
