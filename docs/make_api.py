"""Writes docs/api.md from the docstrings: python docs/make_api.py"""

import re
from pathlib import Path

import griffe

PAGE = Path(__file__).with_name("api.md")
MODULES = "cowo", "cowo.jobs", "cowo.runs", "cowo.events", "cowo.testing", "cowo.temporal"
HEADER = """\
# The public API

`python docs/make_api.py` makes this page from the docstrings. Unless one says otherwise,
`**options` are the [agent options](agents.md#options)."""
SPELT_OUT = {"ReuseOptions": "cowo._api.reuse", "RunOptions": "cowo._api.dag"}
"""The typed dicts whose keys are shown as keyword arguments, each with its module."""
INTERNAL = {
    "Task": "takes_one_input heading upstream when join refuse_early",
    "Command": "identity command_line complaint perform",
    "Map": "send throw close",
    "TaskRun": "key own_tokens conversation steering_notes move_to succeed fail attempting"
    " when_cancelled",
    "TaskRecord": "requests has_children shown_state activity",
    "RunRecord": "gate_of",
    "Plan": "checked",
    "Procedure": "checked",
    "ScriptedModel": "refuse_socket page serve",
}
"""The members of public classes that only cowo's own modules use. Subclasses hide them too."""
STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def page():
    package = griffe.load("cowo", search_paths=[PAGE.parent.parent / "src"], allow_inspection=False)
    parts = [HEADER]
    for path in MODULES:
        module = package.modules_collection[path]
        parts += [f"## `{path}`", text_of(module)]
        members = {name: final(module[name]) for name in sorted(exported(module), key=str.lower)}
        members = {name: member for name, member in members.items() if not member.is_module}
        errors = {name: member for name, member in members.items() if is_error(member)}
        for name, member in members.items():
            if name not in errors:
                parts += section(name, member)
        if errors:
            rows = (row(name, error.bases[0], text_of(error)) for name, error in errors.items())
            parts += [f"### Errors of `{path}`", table("| Error | Is a | Meaning |", rows)]
    return "\n\n".join(filter(None, parts)) + "\n"


def exported(module):
    """`cowo` itself lists its names in a stub."""
    aliases = (name for name, member in module.members.items() if member.is_alias)
    private = (name for name in aliases if module[name].target_path.startswith("cowo._"))
    return module.exports or [name for name in private if name[0] != "_"]


def final(member):
    return member.final_target if member.is_alias else member


def is_error(member):
    return member.is_class and any(base.name == "CowoError" for base in [member, *member.mro()])


def section(name, member):
    parts = [f"### `{name}`"]
    if member.is_function:
        return [*parts, f"`{signature(name, member)}`", text_of(member)]
    text = text_of(member)
    if member.is_attribute:  # An instance, such as `spent`, is described by its class.
        kind = member.parent.members.get(str(getattr(member.value, "function", "")))
        if not kind or kind.is_alias or not kind.is_class:
            return [*parts, text or f"`{member.value}`"]
        member, text = kind, text or text_of(kind)
    elif "__init__" in member.members and member["__init__"].lineno and "Made by" not in text:
        parts.append(f"`{signature(name, member['__init__']).removesuffix(' -> None')}`")
    kinds = [member, *member.mro()]
    hidden = {key for kind in kinds for key in INTERNAL.get(kind.name, "").split()}
    texts = {
        declaration(key, final(inner)): text_of(final(inner))
        for key, inner in member.all_members.items()
        if key[0] != "_" and key not in {"model_config", *hidden}
    }
    rows = [row(code, meaning) for code, meaning in texts.items() if meaning]
    others = ", ".join(f"`{code}`" for code, meaning in texts.items() if not meaning)
    parts += [text, others and f"It has {others}{', and:' if rows else '.'}"]
    return [*parts, table("| Member | Meaning |", rows) if rows else ""]


def declaration(name, member):
    if member.is_function:
        return signature(name, member)
    annotation = getattr(member, "annotation", None)
    return f"{name}: {annotation}" if annotation else name


def signature(name, function):
    parts = []
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        is_first_keyword = not any(part.startswith("*") for part in parts)
        if parameter.kind is griffe.ParameterKind.keyword_only and is_first_keyword:
            parts.append("*")
        if keywords := keywords_of(parameter, function):
            parts += ["*", *keywords] if is_first_keyword else keywords
        elif star := STARS.get(parameter.kind):
            parts.append(star + parameter.name)
        else:
            annotation = f": {parameter.annotation}" if parameter.annotation else ""
            default = f" = {parameter.default}" if parameter.default is not None else ""
            parts.append(parameter.name + annotation + default)
    returns = f" -> {function.returns}" if function.returns else ""
    return f"{'async ' * ('async' in function.labels)}{name}({', '.join(parts)}){returns}"


def keywords_of(parameter, function):
    """Return the keyword arguments that a `**parameter` stands for, if they are spelt out."""
    name = str(parameter.annotation).removesuffix("]").replace("[", ".").rpartition(".")[2]
    if name not in SPELT_OUT:
        return []
    keys = function.modules_collection[SPELT_OUT[name]][name].all_members
    return [f"{key}: {final(member).annotation} = ..." for key, member in keys.items()]


def text_of(member):
    text = member.docstring.value if member.docstring else ""
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text.replace("Args:\n", ""), flags=re.MULTILINE)
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", text)


def row(code, *cells):
    texts = (" ".join(str(cell).split()).replace("|", "\\|") for cell in (f"`{code}`", *cells))
    return f"| {' | '.join(texts)} |"


def table(header, rows):
    return "\n".join([header, "|---" * (header.count("|") - 1) + "|", *rows])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
