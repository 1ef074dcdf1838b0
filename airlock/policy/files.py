"""From a policy file, and the files that it includes, to a `SecurityPolicy`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from pathlib import Path
from typing import Any

from airlock.core.capability import Capability, to_capabilities
from airlock.core.config import UnknownArgsMode
from airlock.core.errors import PolicyError
from airlock.core.facts import PATH_ACCESS, Facts
from airlock.core.spelling import did_you_mean
from airlock.policy.capabilities import CapabilityPolicy
from airlock.policy.document import Mistakes, Table, mistake_at, read_document
from airlock.policy.format import DirectoryForm, FlowForm, LimitForm, PolicyForm, RuleForm
from airlock.policy.forms import Reading, by_name, entry, listed
from airlock.policy.model import Directory, FlowPolicy, SecurityPolicy
from airlock.policy.rules import Globs, Limit, Rule

_DEEPEST_INCLUDE = 32
# The keys under `arguments` and `masking` whose fields in `AirlockConfig` have other names.
_SETTINGS = {
    "unknown": "unknown_args",
    "max_bytes": "max_argument_bytes",
    "max_depth": "max_argument_depth",
    "kinds": "pii_kinds",
    "secrets": "mask_secrets",
    "patterns": "mask_patterns",
    "exceptions": "mask_exceptions",
}


def load_policy(path: str | os.PathLike[str]) -> SecurityPolicy:
    """Read a policy file, or a shipped policy by its name. `PolicyError` lists every mistake."""
    file, reading = find_policy(os.fspath(path)), Reading()
    tables: dict[str, Table | None] = {}
    sources = tuple(map(os.path.abspath, (file, *_gather(file, (), tables, reading))))
    found = [table for table in tables.values() if table is not None]
    parents = _parents(found)
    if len(found) == len(tables):  # else the file that cannot be read may declare the role
        reading.declared["role"] = parents
    for rule in (rule for table in found for rule in listed(entry(table, "rules")) or ()):
        reading.allowed.update(map(str, listed(entry(rule, "allow")) or ()))
    roles = _inheritance(parents, found, reading)
    forms = [form for table in found if (form := PolicyForm.of_table(table, reading))]
    if reading.mistakes:
        raise Mistakes(reading.mistakes)
    return _compile(forms, roles, sources)


def shipped_policies() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    folder = (
        package / "policies" if (package / "policies").is_dir() else package.parent / "policies"
    )
    return {file.stem: file for file in sorted(folder.glob("*.yaml")) if "." not in file.stem}


def find_policy(name: str, folder: str = "") -> str:
    """The file that `name` stands for, seen from `folder`."""
    file = os.path.join(folder, os.path.expanduser(name))
    if os.path.exists(file) and not os.path.isdir(file):
        return file
    shipped = shipped_policies()
    if name in shipped:
        return str(shipped[name])
    beside = [
        os.path.join(os.path.dirname(name), each.name) for each in Path(file).parent.glob("*.y*ml")
    ]
    advice = did_you_mean(name, [*beside, *shipped])
    raise PolicyError(f"There is no policy file {file!r}, and no such shipped policy.{advice}")


def _gather(
    file: str, above: tuple[str, ...], tables: dict[str, Table | None], reading: Reading
) -> Iterator[str]:
    """Read each file once, and put it after those that it includes. Yields where it looks."""
    real, table = os.path.realpath(file), read_document(file, reading.mistakes)
    folder = os.path.dirname(real if os.path.islink(file) else file)
    for index, name in enumerate(listed(entry(table, "include")) or ()):
        if table is None or type(name) not in (str, int):  # the form reports it
            continue
        try:
            other = find_policy(str(name), folder)
            yield from (os.path.join(folder, os.path.expanduser(str(name))), other)
            if os.path.realpath(other) in (*above, real):
                raise PolicyError(f"Including {name!r} makes a cycle: it leads back to this file.")
            if len(above) >= _DEEPEST_INCLUDE:
                raise PolicyError(f"Includes are nested more than {_DEEPEST_INCLUDE} deep.")
            if os.path.realpath(other) not in tables:
                yield from _gather(other, (*above, real), tables, reading)
        except (ValueError, OSError) as error:
            reading.mistakes.append(mistake_at(table, ["include", index], str(error)))
            tables[name] = None
    tables[real] = table


def _parents(tables: Iterable[Table]) -> dict[str, list[str]]:
    """Each role with those that it inherits directly, whatever else is wrong with the files."""
    parents: dict[str, list[str]] = {}
    for roles in (by_name(entry(table, "roles")) for table in tables):
        for role, about in roles.items() if isinstance(roles, dict) else ():
            inherits = listed(entry(about, "inherits")) or ()
            parents.setdefault(role.strip(), []).extend(str(name).strip() for name in inherits)
    return parents


def _inheritance(
    parents: dict[str, list[str]], tables: Sequence[Table], reading: Reading
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    held: dict[str, set[str]] = {}
    try:
        for role in TopologicalSorter(parents).static_order():
            own = parents.get(role, ())
            held[role] = set(own).union(*(held[parent] for parent in own))
    except CycleError as error:
        cycle = error.args[1][::-1]
        table = next(table for table in tables if cycle[0] in _parents([table]))
        message = f"These roles inherit in a cycle: {' -> '.join(cycle)}."
        reading.mistakes.append(mistake_at(table, ["roles", cycle[0]], message))
    return tuple((role, tuple(sorted(held[role]))) for role in sorted(held))


def _compile(
    forms: Sequence[PolicyForm], roles: object, sources: tuple[str, ...]
) -> SecurityPolicy:
    """The last of `forms` is the file that was asked for."""

    def every(key: str) -> list[Any]:
        return [value for form in forms if (value := getattr(form, key)) is not None]

    def joined(key: str) -> tuple[Any, ...] | None:
        return tuple(chain.from_iterable(every(key))) if every(key) else None

    main, directories = forms[-1], joined("directories")
    facts = (pair for tools in every("tools") for pair in tools.items())
    return SecurityPolicy.compiled(
        name=main.name or Path(sources[0]).stem,
        default=main.default,
        shadow=main.mode == "shadow",
        rules=tuple(_rules(joined("rules") or ())),
        limits=tuple(_limits(joined("limits") or ())),
        roles=roles,
        facts=tuple((name, Facts.of(**dict(form))) for name, form in facts),
        capabilities=_capabilities(every("capabilities")),
        directories=directories and tuple(map(_directory, directories)),
        hosts=joined("hosts"),
        flow=_flow(every("flow")),
        settings=_settings([*every("arguments"), *every("masking")]),
        file=sources[0],
        sources=sources,
    )


def _directory(form: DirectoryForm) -> Directory:
    return Directory(form.path, {access: tuple(getattr(form, access)) for access in PATH_ACCESS})


def _flow(forms: Sequence[FlowForm]) -> FlowPolicy | None:
    if not forms:
        return None
    denies = any(form.untrusted == "deny" for form in forms)
    trusted = tuple(value for form in forms for value in form.trusted)
    return FlowPolicy("deny" if denies else "ask", trusted)


def _named(forms: Sequence[Any], keys: Sequence[str]) -> Iterator[tuple[Any, Any, str]]:
    """Each entry with the one of `keys` that it has, and its id, which may have to be made up."""
    taken = Counter(form.id for form in forms)
    for form in forms:
        kind = next(key for key in keys if getattr(form, key) is not None)
        name = form.id
        if name is None:
            name = f"{kind}:{','.join(getattr(form, 'tools', None) or getattr(form, kind))}"
            taken[name] += 1
            if taken[name] > 1:
                name += f"#{taken[name]}"
        yield form, kind, name


def _rules(forms: Sequence[RuleForm]) -> Iterator[Rule]:
    for form, effect, name in _named(forms, RuleForm.exactly_one):
        tools, roles = Globs(tuple(getattr(form, effect))), form.roles and tuple(form.roles)
        asking = tuple(form.approvers or ()), form.hint
        yield Rule(name, effect, tools, roles, form.hours, form.when, *asking, source=form.source)


def _limits(forms: Sequence[LimitForm]) -> Iterator[Limit]:
    for form, kind, name in _named(forms, LimitForm.exactly_one):
        size, seconds = form.rate or (getattr(form, kind), form.every)
        tools, per = Globs(tuple(form.tools)), tuple(form.per)
        yield Limit(name, kind, tools, size, seconds, per, form.of, form.source)


def _capabilities(forms: Sequence[Any]) -> CapabilityPolicy | None:
    def flags(key: str) -> list[Capability]:
        return [to_capabilities(key, v) for form in forms if (v := getattr(form, key)) is not None]

    if not forms:
        return None
    return CapabilityPolicy(
        reduce(Capability.__and__, flags("granted"), ~Capability.NONE),
        to_capabilities("denied", flags("denied")),
        to_capabilities("require_sandbox_for", flags("require_sandbox_for")),
    )


def _settings(forms: Iterable[Any]) -> tuple[tuple[str, Any], ...]:
    """Lists add up. Of two single values, that of the including file holds."""
    settings: dict[str, Any] = {}
    for key, value in (pair for form in forms for pair in form if pair[1] is not None):
        key = _SETTINGS.get(key, key)
        if key == "unknown_args":
            value = UnknownArgsMode(value)
        elif isinstance(value, list | dict):
            more = value.items() if isinstance(value, dict) else value
            value = tuple(dict.fromkeys([*settings.get(key, ()), *more]))
        settings[key] = value
    if "pii_kinds" in settings:
        kinds = dict.fromkeys(kind.upper() for kind in settings["pii_kinds"])
        settings["pii_kinds"] = tuple(kind for kind in kinds if kind != "SECRET")
        if "SECRET" in kinds:
            settings.setdefault("mask_secrets", True)
        if settings["pii_kinds"]:
            settings["mask_pii"] = True
    return tuple(sorted(settings.items()))
