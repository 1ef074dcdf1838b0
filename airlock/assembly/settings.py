"""A guard's settings together with those of its policies."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from airlock.core.config import AirlockConfig, UnknownArgsMode
from airlock.masking.kinds import DEFAULT_KINDS
from airlock.policy.model import FlowPolicy, SecurityPolicy


def strictest_mode(*modes: UnknownArgsMode | None) -> UnknownArgsMode | None:
    return min(filter(None, modes), key=list(UnknownArgsMode).index, default=None)


def under_policy(config: AirlockConfig, policy: SecurityPolicy) -> AirlockConfig:
    """Where both list something, both lists hold. Of two limits, the smaller does."""
    changes = dict(policy.settings)
    for name, value in changes.items():
        own = getattr(config, name)
        if name == "mask_patterns":
            changes[name] = {**own, **dict(value)}
        elif isinstance(value, tuple) and own:
            changes[name] = (*own, *value)
        elif name == "unknown_args":
            changes[name] = strictest_mode(own, value)
        elif name.startswith("max_") and own:
            changes[name] = min(own, value)
    return replace(config, **changes) if changes else config


def stricter_config(one: AirlockConfig, other: AirlockConfig) -> AirlockConfig:
    """For a sub-agent whose policy is not its parent's: neither's protection is lost."""
    limits: dict[str, Any] = {
        name: min(filter(None, (value, vars(other)[name])), default=None)
        for name, value in vars(one).items()
        if name.startswith("max_")
    }
    kinds = (DEFAULT_KINDS if each.pii_kinds is None else each.pii_kinds for each in (one, other))
    patterns = dict(one.mask_patterns)
    for kind, pattern in other.mask_patterns.items():
        own = patterns.get(kind, pattern)
        patterns[kind] = pattern if own == pattern else f"(?:{own})|(?:{pattern})"
    return replace(
        one,
        unknown_args=strictest_mode(one.unknown_args, other.unknown_args),
        coerce=one.coerce and other.coerce,
        mask_secrets=one.mask_secrets or other.mask_secrets,
        pii_kinds=sorted({kind for each in kinds for kind in each}),
        mask_patterns=patterns,
        mask_exceptions=_shared(one.mask_exceptions, other.mask_exceptions),
        **limits,
    )


def stricter_flow(one: FlowPolicy, other: FlowPolicy) -> FlowPolicy:
    untrusted = one.untrusted if one.untrusted == "deny" else other.untrusted
    return FlowPolicy(untrusted, _shared(one.trusted, other.trusted))


def _shared(one: Iterable[str], other: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(one).intersection(other)))
