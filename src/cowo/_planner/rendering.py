"""Plans and solutions for people to read. What a model wrote stays text in each form."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from cowo._planner import wiring
from cowo._planner.outline import Outline
from cowo._planner.solution import Outcome
from cowo._text import printable

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")
# Lists are harmless, and an underscore inside a word means nothing.
_MARKUP = r"[\\`*\[\]<>&~|$#]|(?<![^\W_])_|_(?![^\W_])|^[-=](?=[-= \t]*$)"
# GitHub finds links, mentions and issues after it has undone any escapes, but not inside code.
_WORD = r"""[^\s\\`|<>\[\]()"']"""
_LINK = rf"(?<!{_WORD})(?={_WORD}*(?:://|www\.|@|#\d|gh-\d)){_WORD}+(?<![.,;:!?])"
_ACTIVE = re.compile(f"(?P<link>{_LINK})|{_MARKUP}", re.MULTILINE | re.IGNORECASE)


def json_text(value: Any, indent: int | None = 2) -> str:
    """JSON in which any language stays readable, and nothing is a command to a terminal."""
    return _BEYOND_ASCII.sub(
        lambda found: found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1],
        json.dumps(value, ensure_ascii=False, indent=indent),
    )


class Style:
    def text(self, text: str) -> str:
        return printable(text.replace("\r\n", "\n")).strip()

    def line(self, text: str) -> str:
        return self.text(" ".join(text.split()))

    def heading(self, text: str, level: int) -> str:
        line = self.line(text)
        return f"{line}:" if level > 2 else f"{line}\n{'=-'[level - 1] * min(len(line), 80)}"

    def bullets(self, items: Iterable[str]) -> str:
        return "\n".join(f"- {self.line(item)}" for item in items)

    def data(self, value: Any) -> str:
        return textwrap.indent(json_text(value), "    ")


class Markdown(Style):
    def text(self, text: str) -> str:
        # An indented line would be code, in which the escapes show.
        flush = "\n".join(map(str.lstrip, super().text(text).split("\n")))
        return _ACTIVE.sub(lambda it: f"`{it[0]}`" if it["link"] else f"\\{it[0]}", flush)

    def heading(self, text: str, level: int) -> str:
        return f"{'#' * level} {self.line(text)}"

    def data(self, value: Any) -> str:
        return f"```json\n{json_text(value)}\n```"  # No line of JSON can start with a backtick.


TEXT, MARKDOWN = Style(), Markdown()


def plan_text(plan: Outline) -> str:
    blocks = [f"Goal: {plan.goal}"]
    for node in plan.nodes:
        lines = [node.instructions.strip()]
        lines += [f"reads:  {', '.join(node.reads)}"] if node.reads else []
        lines += [f"writes: {', '.join(node.writes)}"]
        lines += [f"needs:  {n.need} → {', '.join(n.tools) or 'UNMET'}" for n in node.needs]
        blocks.append(node.name + "\n" + textwrap.indent("\n".join(lines), "  "))
    for artifact, writers in wiring.writers(plan.nodes).items():
        if len(writers) > 1:
            blocks.append(f"synthesize {artifact}\n  Merges the versions by {', '.join(writers)}.")
    return TEXT.text("\n\n".join([*blocks, f"Results: {', '.join(plan.results)}"]))


def solution_text(solution: Outcome, style: Style) -> str:
    return "\n\n".join(filter(None, [*_report(solution, style), *_appendix(solution, style)]))


def _report(solution: Outcome, style: Style) -> Iterator[str]:
    yield style.heading(solution.title, 1)
    if unfinished := [name for name, node in solution.nodes.items() if node.state != "done"]:
        yield style.text(f"INCOMPLETE. These did not finish: {', '.join(unfinished)}.")
    yield style.text(solution.summary)
    for section in solution.sections:
        yield style.heading(section.heading, 2)
        yield style.text(section.text)
        yield style.text(f"Sources: {', '.join(section.cites)}")
    if solution.recommendations:
        yield style.heading("Recommendations", 2)
        yield style.bullets(solution.recommendations)
    if unmet := solution.metadata.unmet_needs:
        yield style.heading("Needs that no tool met", 2)
        yield style.bullets(f"{node}: {need}" for node, needs in unmet.items() for need in needs)


def _appendix(solution: Outcome, style: Style) -> Iterator[str]:
    yield style.heading("Artifacts", 2)
    for artifact in solution.artifacts.values():
        yield style.heading(f"{artifact.name}, by {', '.join(artifact.writers)}", 3)
        yield style.data(artifact.body)
        yield style.bullets(artifact.remarks)

    yield style.heading("Nodes", 2)
    yield style.bullets(
        f"{name}: {node.state}" + (f" ({node.error})" if node.error else "")
        for name, node in solution.nodes.items()
    )

    about = solution.metadata
    yield style.heading("Run", 2)
    yield style.bullets(
        [
            f"Goal: {about.goal}",
            f"Id: {about.run_id}",
            f"Models: {', '.join(about.models)}",
            f"Tokens: {about.usage.total:,}",
        ]
    )
