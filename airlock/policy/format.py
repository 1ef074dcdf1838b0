"""The policy file's format. One model both reads the file and gives editors its JSON Schema."""

import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from airlock.core import facts
from airlock.core.capability import Capability, capability_names
from airlock.core.config import AirlockConfig, UnknownArgsMode
from airlock.core.errors import SetupError
from airlock.core.quantities import to_seconds
from airlock.core.spelling import choose
from airlock.policy.document import Table, line_of
from airlock.policy.forms import (
    ABSENT,
    VERSION,
    Amount,
    Count,
    Flag,
    Form,
    Located,
    Many,
    Name,
    Positive,
    Reading,
    Seconds,
    Text,
    Version,
    about,
    by_name,
    declared,
    legible,
    listed,
    one_of,
    read_by,
    to_name,
    to_text,
)
from airlock.policy.hours import Hours, to_hours
from airlock.policy.model import EVERYONE, FOLDER_IDS
from airlock.policy.rules import Source, to_rate

# From a missing comma, a list item that is out of line, a comment or a regular expression.
_ODD_IN_A_GLOB = r"""[][ ;(){}#+\\'"]|^-|(^|[_-])\.(?=\*)"""


def _text_for(read: Callable[[str], Any]) -> Any:
    return read_by(lambda key, value: read(to_text(key, value)), type="string")


def _to_expression(key: str, value: object) -> object:
    from airlock.policy.conditions import Formula, to_condition

    text = str(value).lower() if isinstance(value, bool | float) else to_text(key, value)
    return to_condition(text) if key == "when" else Formula(text)


def _to_pattern(text: str, info: ValidationInfo) -> str:
    """A pattern that matched nothing would quietly turn a `deny`, an `ask` or a limit off."""
    if re.search(r"[,|]|^[!^]|\$$", legible(text)):
        raise SetupError(f"{text!r} is not one tool name or glob. Write several as a list: [a, b].")
    # In an `allow` an odd name does no harm, and shows that a tool is really called that.
    odd = re.search(_ODD_IN_A_GLOB, re.sub(r"\[.+?\]", "x", text))
    if odd and text not in (info.context or Reading()).allowed:
        raise SetupError(
            f"{text!r} is not one tool name or glob, which has only *, ? and [abc]. Write several "
            f"as a list: [a, b]. If the name really has {odd[0][-1]!r} in it, put that in brackets."
        )
    return text


def _to_role(key: str, value: object) -> str:
    if (name := legible(to_name("A role", value))) == EVERYONE:
        raise SetupError("No role can be called *. A rule with no roles applies to every caller.")
    return name


def _to_folder(text: str) -> str:
    if re.search(r"[*?]", legible(text)):
        raise SetupError(f"{text!r} is a pattern. Name a folder: it covers all that is below it.")
    if re.search(r"(^|[/\\])(\$[A-Z_]+([/\\]|$)|\$\{|%\w+%)", text):
        raise SetupError(f"{text!r} holds a variable, which is not expanded. For home, write ~.")
    for part in re.split(r"[/\\]", text):
        found = re.fullmatch(r"[^{}]*(?:\{(\w+)\}[^{}]*)?", part)
        if not found:
            raise SetupError(f"{part!r} must hold at most one id, such as {{user_id}}.")
        if found[1] and choose("An id", found[1], FOLDER_IDS) != found[1]:
            raise SetupError(f"Write {found[1]!r} in lower case.")
    if "{" in text and ".." in text:
        raise SetupError(f"{text!r} holds an id, so it must not hold '..'.")
    return text


def _to_host(text: str) -> str:
    from airlock.arguments.safe import Unsafe, url_host

    found = re.fullmatch(r"(?:(http://)|https://)?(?:(\*)|(\*\.)?([^/*?#:]+|\[.*\]))", text.lower())
    try:
        if found:
            name = found[2] or (found[3] or "") + url_host(f"https://{found[4]}")[0]
            return (found[1] or "") + name
    except Unsafe:
        pass
    raise SetupError(f"{text!r} is not a host such as example.com or '*.example.com'.")


def _to_window(key: str, value: object) -> float:
    if not (seconds := to_seconds(key, value)):
        raise SetupError(f"{key} must be longer than no time at all.")
    return seconds


def _global_alone(per: list[str]) -> list[str]:
    if "global" in per and len(per) > 1:
        raise SetupError("global cannot be combined with anything else in per.")
    return per


def _by_parameter(choices: tuple[str, ...]) -> Any:
    return read_by(
        lambda key, value: getattr(facts.Facts.of(**{key: value}), key),
        type="object",
        additionalProperties={"enum": list(choices)},
    )


_SOME = Field(min_length=1)
Pattern = Annotated[Text, AfterValidator(_to_pattern)]
Patterns = Annotated[Many[Pattern], _SOME]
Role = Annotated[str, declared("role")]
Roles = Annotated[Many[Role], _SOME]
NewRole = Annotated[str, read_by(_to_role, type="string")]
Holders = Many[Annotated[str, declared("role", EVERYONE)]]
Expression = Annotated[Any, read_by(_to_expression, type="string")]
Capabilities = Many[Annotated[str, one_of(*capability_names(~Capability.NONE))]]
Scope = Annotated[str, one_of("workspace", "user", "agent", "session", "tool", "global")]


class RoleForm(Form):
    blank_is_empty = True

    inherits: Many[Role] = about("Roles whose rules apply to this one too.", [])
    description: Text = ABSENT


class FactsForm(Form):
    effect: Annotated[str, one_of(*facts.EFFECTS)] = about("Undeclared: write.")
    idempotent: Flag = about("Whether the call is safe to repeat.")
    once: Many[Name] = about("Parameters that identify an effect which may happen only once.")
    risk: Annotated[str, one_of(*facts.RISKS)] = about("For conditions and approvers.")
    capabilities: Capabilities = about("What the tool needs from the machine.")
    cost: Amount = about("What one call takes from a budget. Undeclared: 1.")
    timeout: Seconds = about("How long a call may run.")
    sandbox: Flag = about("Whether the tool may run only in a sandbox.")
    concurrent: Count = about("How many calls may run at once.")
    output: Annotated[str, one_of(*facts.OUTPUTS)] = about("Undeclared: untrusted.")
    untrusted_fields: Many[Name] = about("The fields of a result that others can write.")
    private: Flag = about("Whether results may go only to targets that the user named.")
    name_fields: Many[Name] = about("Fields of an untrusted result that name existing things.")
    targets: Many[Name] = about("Parameters that say who or what is acted on.")
    user_targets: Many[Name] = about("Targets that only the user may choose.")
    placeholders: Annotated[dict[str, str], _by_parameter(facts.PLACEHOLDER_MODES)] = about(
        "What becomes of a masked value in each parameter."
    )
    paths: Annotated[dict[str, str], _by_parameter(facts.PATH_ACCESS)] = about(
        "Parameters that hold paths, with the access that each needs."
    )
    urls: Many[Name] = about("Parameters that hold URLs.")


class Entry(Located):
    """A rule or a limit."""

    id: Text = about("The name that decisions, tests and the audit trail use.")
    description: Text = ABSENT

    @classmethod
    def review(cls, data: dict[str, Any], table: Table, reading: Reading) -> None:
        super().review(data, table, reading)
        if isinstance(name := data.get("id"), str | int):
            here = Source(table.source.file, line_of(table, ["id"]))
            first = reading.ids.setdefault((cls, str(name).strip()), here)
            if first is not here:
                where = "" if first.file == here.file else f" of {first.file}"
                message = f"Duplicate id {name!r}: it is also on line {first.line}{where}."
                reading.note(table, "id", message)


class RuleForm(Entry):
    exactly_one = ("allow", "ask", "deny")
    only_with: ClassVar = {"approvers": "ask"}

    allow: Patterns = about("Tools that may run, by name or glob.")
    ask: Patterns = about("Tools whose allowed calls need a person's approval. Grants nothing.")
    deny: Patterns = about("Tools that are refused, whatever else matches.")
    roles: Roles = about("Applies to callers who hold any of these. Left out: to everyone.")
    hours: Annotated[Hours, _text_for(to_hours)] = about("As in Mon-Fri 09:00-17:00 Europe/Paris.")
    when: Expression = about("A CEL condition over args, caller, tool and now.")
    approvers: Roles = about("Roles that may approve.")
    hint: Text = about("What the model is told when this rule stands in its way.")


class LimitForm(Entry):
    exactly_one = ("rate", "budget", "concurrent")
    only_with: ClassVar = {"of": "budget", "every": "budget"}

    tools: Patterns = about("The tools that count, by name or glob.", ["*"])
    rate: Annotated[tuple[int, float], _text_for(to_rate)] = about("As in 100/hour.")
    budget: Amount = about("The most that may be spent.")
    of: Expression = about("A CEL expression for what a call spends. Left out: the tool's cost.")
    every: Annotated[float, read_by(_to_window, type=["number", "string"])] = about(
        "The budget's moving window. Left out: for ever."
    )
    concurrent: Count = about("How many calls may run at once.")
    per: Annotated[Many[Scope], _SOME, AfterValidator(_global_alone)] = about(
        "Who gets a count of their own.", ["workspace"]
    )


class CapabilitiesForm(Form):
    granted: Capabilities = about("Left out: all.")
    denied: Capabilities = Field([])
    require_sandbox_for: Capabilities = Field([])


class DirectoryForm(Form):
    path: Annotated[str, _text_for(_to_folder)] = Field(description="May hold {user_id}.")
    read: Holders = about('Roles, or "*" for every caller.', [])
    write: Holders = about("Deleting and moving are writing.", [])
    list: Holders = Field([])


class ArgumentsForm(Form):
    unknown: Annotated[str, one_of(*map(str, UnknownArgsMode))] = about(
        "What becomes of an argument that the tool does not declare."
    )
    coerce: Flag = about('Whether to apply lossless repairs, such as "5" to 5.')
    max_bytes: Positive = ABSENT
    max_depth: Positive = ABSENT


class MaskingForm(Form):
    kinds: Many[Text] = about("What to mask. Secrets are masked even if they are left out.")
    secrets: Flag = about("false lets secrets through.")
    patterns: dict[str, Text] = about("Kinds of your own, each with a regular expression.")
    exceptions: Many[Text] = about("Values, or globs of values, that are never masked.")
    max_output_chars: Positive = about("Cuts a result after masking.")
    max_output_bytes: Positive = about("Withholds a larger result.")

    @classmethod
    def review(cls, data: dict[str, Any], table: Table, reading: Reading) -> None:
        from airlock.masking.kinds import to_kinds
        from airlock.masking.masker import detector_for

        patterns: Any = data["patterns"] if isinstance(data.get("patterns"), dict) else {}
        for kind, pattern in patterns.items():
            try:
                detector_for(AirlockConfig(mask_patterns={kind: str(pattern)}))
            except SetupError as error:
                reading.note(patterns, kind, str(error).removeprefix("mask_"))
        for kind in listed(data.get("kinds")) or ():
            try:
                to_kinds("kinds", str(kind), [name.upper() for name in patterns])
            except SetupError as error:
                reading.note(table, "kinds", str(error))


class FlowForm(Form):
    blank_is_empty = True

    untrusted: Annotated[str, one_of("ask", "deny")] = about(
        "What becomes of a call that no trusted source vouches for.", "ask"
    )
    trusted: Many[Text] = about("Values that count as named by the user in every session.", [])


class PolicyForm(Form):
    """An Airlock policy."""

    may_be_blank = ("include", "roles", "tools", "rules", "limits")

    version: Version = VERSION
    name: Text = about("Names the policy's counters in a shared store. Left out: the file's stem.")
    description: Text = ABSENT
    default: Annotated[str, one_of("deny", "ask", "allow")] = about(
        "What becomes of a call that no rule allows or denies.", "deny"
    )
    mode: Annotated[str, one_of("enforce", "shadow")] = about(
        "shadow logs what rules, limits and flow would refuse, and runs it.", "enforce"
    )
    include: Many[Text] = about("Files, or shipped policies, whose entries are added.", [])
    roles: Annotated[dict[NewRole, RoleForm], BeforeValidator(by_name)] = Field({})
    tools: dict[Pattern, FactsForm] = about("Facts by name or glob. They allow nothing.", {})
    rules: Many[RuleForm] = about("Their order does not matter.", [])
    limits: Many[LimitForm] = Field([])
    capabilities: CapabilitiesForm = ABSENT
    directories: Many[DirectoryForm] = about("Governs the parameters that `paths` names.")
    hosts: Many[Annotated[str, _text_for(_to_host)]] = about("Governs those that `urls` names.")
    arguments: ArgumentsForm = ABSENT
    masking: MaskingForm = ABSENT
    flow: FlowForm = about("Contains prompt injection by tracking where values came from.")
