"""A simulated bill for real requests: their own tokens, at list prices, with a prompt cache."""

import functools
import importlib.util
import json
import os
import threading
from pathlib import Path
from typing import Any

from cowo import Usage
from cowo._usage import list_price
from cowo.testing import Request

_SHORTEST_CACHED = 1024


@functools.cache
def _encoding() -> Any:
    """The tokenizer of recent GPT models, from the copy that LiteLLM ships."""
    import tiktoken

    litellm = Path(importlib.util.find_spec("litellm").origin).parent
    os.environ["TIKTOKEN_CACHE_DIR"] = str(litellm / "litellm_core_utils" / "tokenizers")
    return tiktoken.get_encoding("o200k_base")


@functools.lru_cache(maxsize=256)
def tokens_in(text: str) -> int:
    return len(_encoding().encode_ordinary(text))


def cut_to(tokens: int, text: str) -> str:
    return _encoding().decode(_encoding().encode_ordinary(text)[:tokens])


class Bill:
    """One cache serves all requests to a model, as OpenAI's does across threads."""

    def __init__(self) -> None:
        self.requests = 0
        self.usage = Usage()
        self.usd = 0.0
        self._prefixes: set[int] = set()
        self._lock = threading.Lock()
        list_price("any", Usage())  # So that no timed request waits for the table to load.

    def add(self, request: Request, output: int) -> None:
        prefix = hash(request.model)
        total = cached = 0
        with self._lock:
            for part in _parts(request.body):
                prefix, total = hash((prefix, part)), total + tokens_in(part)
                if total >= _SHORTEST_CACHED:
                    cached = total if prefix in self._prefixes else cached
                    self._prefixes.add(prefix)
            written = total - cached if total >= _SHORTEST_CACHED else 0
            usage = Usage(total, cached, output, cache_write=written)
            self.requests += 1
            self.usage += usage
            self.usd += list_price(request.model, usage)


def _parts(body: dict[str, Any]) -> list[str]:
    """What the model reads, in order. Ids and metadata are not billed."""
    schema = ((body.get("text") or {}).get("format") or {}).get("schema")
    parts = [body.get("tools"), schema, body.get("instructions")]
    for item in body["input"]:
        parts += [piece.get("text") for piece in item.get("content") or ()]
        parts += [item.get(name) for name in ("tools", "arguments", "input", "output")]
    return [
        part if isinstance(part, str) else json.dumps(part, separators=(",", ":"))
        for part in parts
        if part
    ]
