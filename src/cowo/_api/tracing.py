"""`trace`, which exports runs as OpenTelemetry spans."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cowo._api.listeners import listen
from cowo._errors import InvalidArgument

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


@contextlib.contextmanager
def trace(
    tracer_provider: "TracerProvider | None" = None, *, names: bool = False, text: bool = False
) -> Iterator[None]:
    """Export the block's runs as OpenTelemetry spans, in the GenAI conventions.

    `names` adds the names of tasks, which are the start of the prompt unless they have a label.
    `text` adds those, and prompts, answers, commands and error messages.
    """
    try:
        from cowo._events.spans import Spans
    except ImportError as error:
        raise InvalidArgument(f"trace() needs cowo's `otel` extra: {error}") from None

    spans = Spans(tracer_provider, names=names or text, text=text)
    try:
        with listen(spans.notice, text=False):
            yield
    finally:
        spans.close()
