"""Stand-ins for Anthropic's Messages API, Gemini's and Chat Completions, on loopback.

Each reads a request into the same plain form, refuses what its service documents as invalid, and
streams a reply in that service's own events.
"""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYS = {name: f"made-up-{name}-key-0123456789" for name in ("anthropic", "gemini", "chat")}
SIGNATURE = "c2lnbmVk"
FRESH, CACHED, WRITTEN, OUTPUT = 100, 2000, 300, 50


@dataclass
class Heard:
    path: str
    headers: dict
    body: dict
    key: str
    system: str
    parts: list
    """Of all messages, in order, each as (kind, content)."""
    tools: list
    schema: dict | None
    connection: object = None

    def all(self, kind):
        return [content for each, content in self.parts if each == kind]

    @property
    def prompt(self):
        return self.all("text")[-1]


@dataclass
class Says:
    text: str = ""
    call: tuple | None = None
    """A tool's name and arguments."""
    ending: str = "done"
    """Or "length", "refusal", "cut", or "error", which comes inside the stream, or a raw reason."""
    pieces: int = 2


@dataclass
class Fails:
    kind: str
    headers: dict = field(default_factory=dict)


def split(text, count=2):
    return [text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count)]


class Anthropic:
    name = "anthropic"
    errors = {  # noqa: RUF012
        "invalid": (400, "invalid_request_error", "the request is invalid"),
        "key": (401, "authentication_error", "invalid x-api-key"),
        "model": (404, "not_found_error", "model: claude-haiku-4-5"),
        "context": (
            400,
            "invalid_request_error",
            "prompt is too long: 210000 tokens > 200000 maximum",
        ),
        "bound": (400, "invalid_request_error", "Invalid `signature` in `thinking` block."),
        "rate": (429, "rate_limit_error", "This request would exceed your rate limit"),
        "credit": (
            400,
            "invalid_request_error",
            "Your credit balance is too low to access the API",
        ),
        "down": (529, "overloaded_error", "Overloaded"),
    }

    def error(self, kind):
        status, name, message = self.errors[kind]
        return status, {"type": "error", "error": {"type": name, "message": message}}

    def read(self, path, headers, body):
        assert headers["anthropic-version"] and body["max_tokens"]
        assert {message["role"] for message in body["messages"]} <= {"user", "assistant"}
        assert body["messages"][0]["role"] == body["messages"][-1]["role"] == "user"
        assert json.dumps(body).count('"cache_control"') <= 4
        parts, calls = [], set()
        for message in body["messages"]:
            for block in message["content"]:
                match block["type"]:
                    case "text":
                        assert block["text"].strip()
                        parts.append(("text", block["text"]))
                    case "image":
                        parts.append(("image", block["source"]["data"]))
                    case "tool_use":
                        calls.add(block["id"])
                        if "thinking" in body:
                            assert message["content"][0]["signature"] == SIGNATURE
                    case "tool_result":
                        calls.remove(block["tool_use_id"])
                        parts.append(("result", json.dumps(block["content"])))
        assert not calls
        system = "\n".join(block["text"] for block in body.get("system", ()))
        tools = [tool["name"] for tool in body.get("tools", ()) if tool["input_schema"]]
        shape = body.get("output_config", {}).get("format") or body.get("output_format") or {}
        key = headers.get("x-api-key")
        return Heard(path, headers, body, key, system, parts, tools, shape.get("schema"))

    def events(self, says, heard):
        usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED}
        usage |= {"cache_creation_input_tokens": WRITTEN, "output_tokens": 1}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        yield {
            "type": "message_start",
            "message": {**message, "model": heard.body["model"], "usage": usage},
        }
        index = int("thinking" in heard.body)
        if index:
            thinking = {"type": "thinking", "thinking": "", "signature": ""}
            yield {"type": "content_block_start", "index": 0, "content_block": thinking}
            for name, text in (("thinking", "Let me see."), ("signature", SIGNATURE)):
                delta = {"type": f"{name}_delta", name: text}
                yield {"type": "content_block_delta", "index": 0, "delta": delta}
            yield {"type": "content_block_stop", "index": 0}
        block = {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": piece} for piece in split(says.text, says.pieces)]
        if says.call:
            block = {
                "type": "tool_use",
                "id": f"toolu_{len(heard.parts)}",
                "name": says.call[0],
                "input": {},
            }
            pieces = split(json.dumps(says.call[1]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "ping"}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        if says.ending == "error":
            yield self.error("down")[1]
        if says.ending in ("cut", "error"):
            return
        yield {"type": "content_block_stop", "index": index}
        reasons = {"done": "tool_use" if says.call else "end_turn", "length": "max_tokens"}
        stop = {"stop_reason": reasons.get(says.ending, says.ending), "stop_sequence": None}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT}}
        yield {"type": "message_stop"}


class Gemini:
    name = "gemini"
    errors = {  # noqa: RUF012
        "invalid": (400, "INVALID_ARGUMENT", "the request is invalid"),
        "key": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
        "model": (404, "NOT_FOUND", "models/gemini-2.5-flash is not found for API version v1beta"),
        "context": (
            400,
            "INVALID_ARGUMENT",
            "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        ),
        "rate": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota. Please retry in 1s."),
        "credit": (429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
        "down": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    }

    def error(self, kind):
        status, name, message = self.errors[kind]
        return status, {"error": {"code": status, "message": message, "status": name}}

    def read(self, path, headers, body):
        assert {content["role"] for content in body["contents"]} <= {"user", "model"}
        parts = []
        for part in (part for content in body["contents"] for part in content["parts"]):
            part = {name.replace("_", "").lower(): value for name, value in part.items()}
            if "text" in part:
                parts.append(("text", part["text"]))
            elif "inlinedata" in part:
                parts.append(("image", part["inlinedata"]["data"]))
            elif "functionresponse" in part:
                parts.append(("result", json.dumps(part["functionresponse"]["response"])))
            elif "functioncall" in part and "gemini-2" not in path:
                assert part["thoughtsignature"] == SIGNATURE, "a call must keep its signature"
        system = "\n".join(p["text"] for p in body.get("system_instruction", {}).get("parts", ()))
        groups = body.get("tools", ())
        tools = [tool["name"] for group in groups for tool in group["function_declarations"]]
        config = body.get("generationConfig", {})
        schema = config.get("response_json_schema") or config.get("response_schema")
        assert not (tools and schema and "gemini-2" in path), "no tools with a JSON response"
        return Heard(
            path, headers, body, headers.get("x-goog-api-key"), system, parts, tools, schema
        )

    def events(self, says, heard):
        parts = [{"text": piece} for piece in split(says.text, says.pieces)]
        if says.call:
            call = {"name": says.call[0], "args": says.call[1]}
            parts = [{"functionCall": call, "thoughtSignature": SIGNATURE}]
        *chunks, last = ({"content": {"role": "model", "parts": [part]}} for part in parts)
        yield from ({"candidates": [chunk]} for chunk in chunks)
        if says.ending == "error":
            yield self.error("down")[1]
        if says.ending in ("cut", "error"):
            return
        reasons = {"done": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
        last["finishReason"] = reasons.get(says.ending, says.ending)
        read = FRESH + CACHED + WRITTEN
        usage = {"promptTokenCount": read, "cachedContentTokenCount": CACHED}
        usage |= {"candidatesTokenCount": OUTPUT - 10, "thoughtsTokenCount": 10}
        yield {"candidates": [last], "usageMetadata": {**usage, "totalTokenCount": read + OUTPUT}}


class Chat:
    name = "chat"
    errors = {  # noqa: RUF012
        "invalid": (400, None, "the request is invalid"),
        "key": (401, "invalid_api_key", "Incorrect API key provided"),
        "model": (404, "model_not_found", "The model does not exist"),
        "context": (
            400,
            "context_length_exceeded",
            "This model's maximum context length is 8192 tokens.",
        ),
        "rate": (429, "rate_limit_exceeded", "Rate limit reached for requests"),
        "credit": (429, "insufficient_quota", "You exceeded your current quota"),
        "down": (503, None, "The engine is currently overloaded"),
    }

    def error(self, kind):
        status, code, message = self.errors[kind]
        return status, {"error": {"message": message, "type": code or "server_error", "code": code}}

    def read(self, path, headers, body):
        parts, system = [], []
        for message in body["messages"]:
            assert message["role"] in ("system", "user", "assistant", "tool")
            content = message.get("content") or []
            for part in [{"text": content}] if isinstance(content, str) else content:
                if "image_url" in part:
                    parts.append(("image", part["image_url"]["url"].partition(",")[2]))
                elif message["role"] == "system":
                    system.append(part["text"])
                else:
                    parts.append(("result" if message["role"] == "tool" else "text", part["text"]))
        tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        assert tools or "tool_choice" not in body, "tool_choice needs tools"
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        key = headers.get("authorization", "").removeprefix("Bearer ")
        return Heard(path, headers, body, key, "\n".join(system), parts, tools, schema)

    def events(self, says, heard):
        chunk = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        deltas = [
            {"role": "assistant"},
            *({"content": piece} for piece in split(says.text, says.pieces)),
        ]
        if says.call:
            named = {"id": f"call_{len(heard.parts)}", "type": "function"}
            named["function"] = {"name": says.call[0], "arguments": ""}
            pieces = (
                {"function": {"arguments": piece}} for piece in split(json.dumps(says.call[1]))
            )
            deltas[1:] = ({"tool_calls": [{"index": 0, **piece}]} for piece in (named, *pieces))
        for delta in deltas:
            yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        if says.ending == "error":
            yield self.error("down")[1]
        if says.ending in ("cut", "error"):
            return
        reasons = {"done": "tool_calls" if says.call else "stop", "length": "length"}
        reason = (reasons | {"refusal": "content_filter"}).get(says.ending, says.ending)
        yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        if heard.body.get("stream_options", {}).get("include_usage"):
            read = FRESH + CACHED + WRITTEN
            usage = {"prompt_tokens": read, "prompt_tokens_details": {"cached_tokens": CACHED}}
            usage |= {"completion_tokens": OUTPUT, "total_tokens": read + OUTPUT}
            yield {**chunk, "choices": [], "usage": usage}
        yield "[DONE]"


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        endings = {
            "/v1/messages": Anthropic,
            ":streamGenerateContent": Gemini,
            "/chat/completions": Chat,
        }
        if not (services := [each for end, each in endings.items() if end in self.path]):
            self.do_GET()
            return
        service = services[0]()
        try:
            heard = service.read(self.path, headers, body)
        except (AssertionError, LookupError, TypeError) as error:
            self.server.malformed.append((error, body))
            reply = Fails("invalid")
        else:
            heard.connection = self.connection
            self.server.heard.append(heard)
            reply = self.server.reply(heard)
        with contextlib.suppress(ConnectionError):
            if isinstance(reply, Fails):
                status, error = service.error(reply.kind)
                self.begin(status, {"Content-Type": "application/json", **reply.headers})
                self.wfile.write(json.dumps(error).encode())
                return
            self.begin(200, {"Content-Type": "text/event-stream"})
            for event in service.events(reply, heard):
                name = f"event: {event['type']}\n" if service.name == "anthropic" else ""
                data = event if isinstance(event, str) else json.dumps(event)
                self.wfile.write(f"{name}data: {data}\n\n".encode())

    def do_CONNECT(self):
        """It is also the proxy for all other hosts, so that a test sees who tries to reach one."""
        self.server.strays.append(self.path)
        self.send_error(403)

    def do_GET(self):
        if not self.path.startswith("/"):
            return self.do_CONNECT()
        self.server.unknown_paths.append(self.path)
        return self.send_error(404)

    def begin(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def services():
    """All three at one address. `reply` turns a `Heard` into a `Says` or a `Fails`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.malformed, server.strays = [], [], []
        server.unknown_paths = []
        server.reply = lambda heard: Says("ok")
        server.url = url = f"http://127.0.0.1:{server.server_port}"
        server.env = {f"{name.upper()}_API_KEY": key for name, key in KEYS.items()}
        server.env |= {"ANTHROPIC_API_BASE": url, "GEMINI_API_BASE": f"{url}/v1beta"}
        for name, value in {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1"}.items():
            server.env |= {name: value, name.upper(): value}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
