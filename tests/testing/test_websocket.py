"""The scripted model as codex's built-in provider meets it."""

import contextlib
import json
import socket
import time
from urllib.parse import urlsplit

import pytest
import wsproto
from wsproto import events

import cowo
from cowo.testing import Fault, Reply, scripted_model, shell
from tests.support import ask_server, in_turn, using_tool


@pytest.mark.parametrize("transport", ["websocket", "http"])
@pytest.mark.parametrize("login", ["key", "chatgpt"])
@pytest.mark.codex
def test_behind_the_built_in_provider(login, transport):
    reply = using_tool(shell("echo ran"))
    with scripted_model(reply, model="gpt-6.2-sol", login=login, transport=transport) as model:
        assert cowo.run(cowo.agent("q")) == "got: ran\n"
        assert cowo.spent.usage == model.billed
    assert [(each.transport, each.prompts) for each in model.requests] == [(transport, ["q"])] * 2
    assert ("chatgpt-account-id" in model.requests[0].headers) == (login == "chatgpt")
    if transport == "websocket":
        first, second = model.requests
        assert model.warmups and second.body["previous_response_id"] and second.size > first.size


@pytest.mark.codex
def test_codex_sends_everything_again_after_a_dropped_socket():
    reply = in_turn(shell("echo ran"), Reply("half", cut=True), "whole")
    with scripted_model(reply, login="key") as model:
        assert cowo.run(cowo.agent("q")) == "whole"
    last = model.requests[-1]
    assert last.transport == "websocket" and last.tool_outputs == ["ran\n"]
    assert "previous_response_id" not in last.body


def test_only_the_latest_response_can_be_continued():
    with scripted_model(in_turn("one", "two", Fault(500)), transport="websocket") as model:
        with connected(model) as create:
            first = create()["response"]["id"]
            second = create(previous_response_id=first)["response"]["id"]
            assert create(previous_response_id=second)["status"] == 500
            for gone in second, first:
                error = create(previous_response_id=gone)["error"]
                assert error["code"] == "previous_response_not_found"
        assert [len(request.body["input"]) for request in model.requests] == [1, 3, 5]


@pytest.mark.parametrize("transport", ["websocket", "http"])
@pytest.mark.codex
async def test_the_plan_has_a_window(transport):
    with scripted_model(login="chatgpt", transport=transport) as model:
        model.account.used_percent, model.account.resets_at = 41, int(time.time()) + 99
        window = (await ask_server("account/rateLimits/read"))["rateLimits"]["primary"]
        assert (window["usedPercent"], window["resetsAt"]) == (41, model.account.resets_at)


@pytest.mark.parametrize("wrong", [{"login": "password"}, {"transport": "ws"}])
def test_an_unknown_login_or_transport_is_refused(wrong):
    with pytest.raises(cowo.InvalidArgument, match=next(iter(wrong))), scripted_model(**wrong):
        pass


@contextlib.contextmanager
def connected(model):
    """A function that sends one request on a WebSocket, and returns its last event."""
    client, url = wsproto.WSConnection(wsproto.ConnectionType.CLIENT), urlsplit(model.url)

    def exchange(frame):
        connection.sendall(client.send(frame))
        while True:
            client.receive_data(connection.recv(65_536))
            yield from client.events()

    def create(**more):
        request = {"type": "response.create", "input": [{"role": "user", "content": "q"}], **more}
        replies = exchange(events.TextMessage(json.dumps(request)))
        bodies = (json.loads(frame.data) for frame in replies)
        return next(body for body in bodies if body["type"] in ("response.completed", "error"))

    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        next(exchange(events.Request(url.netloc, f"{url.path}/responses")))
        yield create
