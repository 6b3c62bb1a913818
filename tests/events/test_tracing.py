import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from cowo import agent, dag, events, task
from cowo._events.spans import _provider_attributes
from cowo.testing import Fault, scripted_model, shell


def reply(request):
    if "fail" in request.prompt:
        return Fault(400, "secret complaint")
    return "secret answer" if request.tool_outputs else shell("echo secret command")


@pytest.fixture
def exported():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    yield provider, exporter.get_finished_spans
    provider.shutdown()


def test_spans_nest_and_carry_no_text(model, exported):
    model.reply, (provider, spans) = reply, exported
    with provider.get_tracer("app").start_as_current_span("request"), events.trace(provider):
        dag(task("secret prompt") >> task("secret fail")).run(return_exceptions=True)

    named = {span.context.span_id: span.name for span in spans()}
    assert sorted((span.name, named[span.parent.span_id]) for span in spans() if span.parent) == [
        *[("chat scripted", "invoke_agent")] * 2,
        ("execute_tool command", "invoke_agent"),
        *[("invoke_agent", "invoke_workflow")] * 2,
        ("invoke_workflow", "request"),
    ]
    answered, failed = (span for span in spans() if span.name == "chat scripted")
    assert dict(answered.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.stream": True,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.cache_write.input_tokens": 0,
        "gen_ai.usage.reasoning.output_tokens": 0,
        "gen_ai.request.model": "scripted",
        "gen_ai.usage.input_tokens": 1800,
        "gen_ai.usage.output_tokens": 200,
        "gen_ai.usage.cache_read.input_tokens": 0,
    }
    assert failed.status.status_code == StatusCode.ERROR
    assert failed.attributes["error.type"] == "RequestRejected"
    assert "secret" not in "".join(span.to_json() for span in spans())


async def test_names_and_text_are_there_when_asked_for(model, exported):
    model.reply, (provider, spans) = reply, exported
    with events.trace(provider, names=True):
        await agent("secret prompt", label="reviewer")
    assert {"invoke_agent reviewer", "invoke_workflow"} < {span.name for span in spans()}
    assert "secret" not in "".join(span.to_json() for span in spans())

    with events.trace(provider, text=True):
        await agent("secret prompt", label="reviewer")
    everything = "".join(span.to_json() for span in spans())
    assert all(f"secret {what}" in everything for what in ("prompt", "answer", "command"))


@pytest.mark.codex
async def test_a_span_names_the_provider_that_answered(exported):
    provider, spans = exported
    with scripted_model(login="key") as model, events.trace(provider):
        await agent("built in")
        await agent("by URL", provider=model.url)
    built_in, by_url = (span.attributes for span in spans() if span.name.startswith("chat"))
    assert built_in["gen_ai.provider.name"] == "openai"
    assert by_url["gen_ai.provider.name"] == by_url["server.address"] == "127.0.0.1"
    assert f":{by_url['server.port']}/" in model.url


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://mine.openai.azure.com/openai?api-version=1", "azure.ai.openai"),
        ("amazon-bedrock", "aws.bedrock"),
        ("https://api.openai.com.example.org/v1", "api.openai.com.example.org"),
    ],
)
def test_a_well_known_provider_has_the_conventions_name(given, name):
    assert _provider_attributes(given)["gen_ai.provider.name"] == name
