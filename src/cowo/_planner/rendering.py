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
_MARKUP = r"[\\`*\[\]<>&~|$#]|(?<![^\W_])_|_(?![^\W_])|^[-=:](?=[-=: \t]*$)"
# GitHub finds links, mentions and issues after it has undone any escapes, but not inside code.
_WORD = r"""[^\s\\`|<>\[\]()"']"""
_LINK = rf"(?<!{_WORD})(?={_WORD}*(?:://|www\.|@|#\d|gh-\d)){_WORD}+(?<![.,;:!?])"
_CODE = r"(?<!`)`[^`\n]+`(?!`)"
_ACTIVE = re.compile(f"(?P<code>{_CODE})|(?P<link>{_LINK})|{_MARKUP}", re.MULTILINE | re.IGNORECASE)
_CODE_BLOCK = re.compile(
    r"^(?P<indent> *)(?P<fence>`{3,}(?!`)) *(?P<language>[^\s`]*)[^`\n]*\n"
    r"(?P<code>(?:.*\n)*?) *(?P=fence)`* *$",
    re.MULTILINE,
)
# With some other languages, such as mermaid and suggestion, GitHub draws or applies a block.
_ONLY_COLOURED = re.compile(
    r"bash|c|cpp|csharp|css|diff|go|html|java|javascript|js|json|jsx|kotlin|php|py|python|ruby|rust"
    r"|sh|shell|sql|swift|toml|ts|tsx|typescript|xml|yaml"
)


def json_text(value: Any, indent: int | None = 2) -> str:
    """JSON in which any language stays readable, and nothing is a command to a terminal."""
    return _BEYOND_ASCII.sub(
        lambda found: found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1],
        json.dumps(value, ensure_ascii=False, indent=indent),
    )


def fenced(code: str, language: str = "") -> str:
    """Make a Markdown code block that nothing in `code` can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return "\n".join(filter(None, [fence + language, TEXT.code(code), fence]))


class Style:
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
        """Code stays code, and all other markup is shown as it was written."""
        rest = super().text(text)
        blocks = []
        while block := _CODE_BLOCK.search(rest):
            language = block["language"] if _ONLY_COLOURED.fullmatch(block["language"]) else ""
            code = re.sub(f"(?m)^{block['indent']}", "", block["code"]).removesuffix("\n")
            blocks += [_inert(rest[: block.start()]), fenced(code, language)]
            rest = rest[block.end() :]
        return "\n\n".join(filter(None, [*blocks, _inert(rest)]))

    def heading(self, text: str, level: int) -> str:
        return f"{'#' * level} {self.line(text)}"

    def data(self, value: Any) -> str:
        return f"```json\n{json_text(value)}\n```"  # No line of JSON can start with a backtick.


TEXT, MARKDOWN = Style(), Markdown()


def _inert(prose: str) -> str:
    def defused(found: re.Match[str]) -> str:
        if not (found["code"] or found["link"]):
            return f"\\{found[0]}"
        # Two code spans that touch would be read as others, so a space parts them.
        gap = " " if found.start() == ends[-1] else ""
        ends.append(found.end())
        return gap + (found["code"] or f"`{found[0]}`")

    ends = [-1]
    # An indented line would be code, in which the escapes show.
    return _ACTIVE.sub(defused, "\n".join(map(str.lstrip, prose.strip().split("\n"))))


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
