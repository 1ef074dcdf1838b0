"""The settings of a guard that are not policy."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any

from airlock.core.quantities import to_count, to_names, to_seconds
from airlock.core.spelling import choose

MIB = 1 << 20


class UnknownArgsMode(StrEnum):
    """What becomes of an argument that the tool does not declare."""

    BLOCK = "block"
    STRIP_AND_LOG = "strip_and_log"
    STRIP_SILENT = "strip_silent"


PRODUCTION_MODE = UnknownArgsMode.BLOCK
STAGING_MODE = UnknownArgsMode.STRIP_AND_LOG
DEVELOPMENT_MODE = UnknownArgsMode.STRIP_SILENT


def to_mode(what: str, value: object) -> UnknownArgsMode:
    return UnknownArgsMode(choose(what, value, list(UnknownArgsMode)))


@dataclass(frozen=True)
class AirlockConfig:
    unknown_args: UnknownArgsMode | None = None
    coerce: bool = False
    sanitize_output: bool = True
    mask_pii: bool = True
    mask_secrets: bool = True
    pii_kinds: Sequence[str] | None = None
    max_output_chars: int | None = None
    roots: Sequence[str | os.PathLike[str]] | None = None
    _: KW_ONLY
    max_argument_bytes: int = 8 * MIB
    max_argument_depth: int = 64
    max_output_bytes: int = 20 * MIB
    resolver: Callable[..., Any] | None = None  # called as `socket.getaddrinfo` is
    mask_patterns: Mapping[str, str] = field(default_factory=dict)  # kind -> regular expression
    mask_exceptions: Sequence[str] = ()  # values, or globs of values, that are never masked
    spacy_model: str | None = None
    placeholder_ttl: float = 24 * 3600
    audit_arguments: bool = False
    approver_timeout: float = 300
    approval_ttl: float = 24 * 3600
    max_pending_approvals: int = 100  # for each caller

    def __post_init__(self) -> None:
        settings = vars(self)
        if self.unknown_args is not None:
            settings["unknown_args"] = to_mode("unknown_args", self.unknown_args)
        if self.pii_kinds is not None:
            settings["pii_kinds"] = to_names("pii_kinds", self.pii_kinds)
        if isinstance(self.roots, str | os.PathLike):
            settings["roots"] = (self.roots,)
        settings["mask_exceptions"] = to_names("mask_exceptions", self.mask_exceptions)
        for name, value in settings.items():
            if name.startswith("max_") and (value is not None or name != "max_output_chars"):
                to_count(name, value, least=1)
            elif name.endswith(("_ttl", "_timeout")):
                settings[name] = to_seconds(name, value)
