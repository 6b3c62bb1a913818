"""Rendering plans and solutions as plain text or Markdown.

Text from a model is untrusted, so it is escaped: it can neither send control codes to a terminal
nor make links, mentions or markup on GitHub.
"""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from cowo._planner import wiring
from cowo._planner.outline import Outline
from cowo._planner.solution import SolutionData
from cowo._text import printable

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")
# These are the characters to escape in Markdown. List markers are harmless, and an underscore
# inside a word is not markup, so both are left alone.
_MARKUP = r"[\\`*\[\]<>&~|$#]|(?<![^\W_])_|_(?![^\W_])|^[-=:](?=[-=: \t]*$)"
# GitHub detects links, mentions and issue numbers even if they are escaped, but not inside code
# spans. Words that match `_LINK` are therefore wrapped in backticks.
_WORD = r"""[^\s\\`|<>\[\]()"']"""
_LINK = rf"(?<!{_WORD})(?={_WORD}*(?:://|www\.|@|#\d|gh-\d)){_WORD}+(?<![.,;:!?])"
_CODE = r"(?<!`)`[^`\n]+`(?!`)"
_ACTIVE = re.compile(f"(?P<code>{_CODE})|(?P<link>{_LINK})|{_MARKUP}", re.MULTILINE | re.IGNORECASE)
_CODE_BLOCK = re.compile(
    r"^(?P<indent> *)(?P<fence>`{3,}(?!`)) *(?P<language>[^\s`]*)[^`\n]*\n"
    r"(?P<code>(?:.*\n)*?) *(?P=fence)`* *$",
    re.MULTILINE,
)
# A code block keeps its language only if GitHub merely highlights that language. GitHub draws a
# "mermaid" block, for example, and offers to apply a "suggestion".
_SAFE_LANGUAGE = re.compile(
    r"bash|c|cpp|csharp|css|diff|go|html|java|javascript|js|json|jsx|kotlin|php|py|python|ruby|rust"
    r"|sh|shell|sql|swift|toml|ts|tsx|typescript|xml|yaml"
)


def json_text(value: Any, indent: int | None = 2) -> str:
    """Return JSON that keeps non-ASCII text readable, but escapes unprintable characters."""
    return _BEYOND_ASCII.sub(
        lambda found: found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1],
        json.dumps(value, ensure_ascii=False, indent=indent),
    )


def fenced(code: str, language: str = "") -> str:
    """Make a Markdown code block that nothing in `code` can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return "\n".join(filter(None, [fence + language, TEXT.code(code), fence]))


class Style:
    """The plain-text format. `Markdown` overrides the parts that differ."""

    def code(self, code: str) -> str:
        return printable(code.replace("\r\n", "\n"))

    def text(self, text: str) -> str:
        return self.code(text).strip()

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
        """Keep code blocks and code spans, and escape all other markup."""
        rest = super().text(text)
        blocks = []
        while block := _CODE_BLOCK.search(rest):
            language = block["language"] if _SAFE_LANGUAGE.fullmatch(block["language"]) else ""
            code = re.sub(f"(?m)^{block['indent']}", "", block["code"]).removesuffix("\n")
            blocks += [_escape_prose(rest[: block.start()]), fenced(code, language)]
            rest = rest[block.end() :]
        return "\n\n".join(filter(None, [*blocks, _escape_prose(rest)]))

    def heading(self, text: str, level: int) -> str:
        return f"{'#' * level} {self.line(text)}"

    def data(self, value: Any) -> str:
        return fenced(json_text(value), "json")


TEXT = Style()
MARKDOWN = Markdown()


def _escape_prose(prose: str) -> str:
    def escaped(found: re.Match[str]) -> str:
        if not (found["code"] or found["link"]):
            return f"\\{found[0]}"
        # Markdown would merge the backticks of two adjacent code spans, so a space separates them.
        gap = " " if found.start() == ends[-1] else ""
        ends.append(found.end())
        return gap + (found["code"] or f"`{found[0]}`")

    ends = [-1]
    # Indentation is stripped, as an indented line would be a code block and show the backslashes.
    return _ACTIVE.sub(escaped, "\n".join(map(str.lstrip, prose.strip().split("\n"))))


def plan_text(plan: Outline) -> str:
    blocks = [f"Goal: {plan.goal}"]
    for node in plan.nodes:
        lines = [node.instructions.strip()]
        lines += [f"reads:  {', '.join(node.reads)}"] if node.reads else []
        lines += [f"writes: {', '.join(node.writes)}"]
        lines += [
            f"needs:  {need.need} → {', '.join(need.tools) or 'UNMET'}" for need in node.needs
        ]
        blocks.append(node.name + "\n" + textwrap.indent("\n".join(lines), "  "))
    for artifact, writers in wiring.writers(plan.nodes).items():
        if len(writers) > 1:
            blocks.append(f"synthesize {artifact}\n  Merges the versions by {', '.join(writers)}.")
    return TEXT.text("\n\n".join([*blocks, f"Results: {', '.join(plan.results)}"]))


def solution_text(solution: SolutionData, style: Style) -> str:
    return "\n\n".join(filter(None, [*_report(solution, style), *_appendix(solution, style)]))


def _report(solution: SolutionData, style: Style) -> Iterator[str]:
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


def _appendix(solution: SolutionData, style: Style) -> Iterator[str]:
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
