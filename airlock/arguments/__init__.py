"""What a tool takes, and what becomes of the arguments that it is sent.

A library judges each call: pydantic-core for a signature, jsonschema-rs for a JSON Schema. Both
report `Flaw`s, and one `Review` decides what is forgiven, what is suggested and what is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from airlock.arguments.reading import intake

if TYPE_CHECKING:
    from airlock.arguments.schema import SchemaParameters
    from airlock.arguments.signature import SignatureParameters

__all__ = ["from_schema", "from_signature", "intake"]


def from_signature(
    function: Callable[..., Any], injected: Collection[str] = ()
) -> SignatureParameters:
    """The parameters that `function` declares, less those that the host fills."""
    from airlock.arguments.signature import SignatureParameters

    return SignatureParameters(function, injected)


def from_schema(
    schema: Mapping[str, Any],
    injected: Collection[str] = (),
    function: Callable[..., Any] | None = None,
) -> SchemaParameters:
    """The parameters of a JSON Schema. `function` tells where `self` and contexts are passed."""
    from airlock.arguments.schema import SchemaParameters

    return SchemaParameters(schema, injected, function)
