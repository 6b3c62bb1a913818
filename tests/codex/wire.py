"""Items and events in the Responses API's own form."""

from cowo.testing import Reply


def message(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, **fields}


def failing(code, text, **fields):
    """An error inside the stream."""
    error = {"code": code, "message": text, **fields}
    return Reply(ending={"type": "response.failed", "response": {"error": error}})


def sent(request, kind):
    return [item for item in request.body["input"] if item["type"] == kind]
