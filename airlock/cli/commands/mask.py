"""`airlock mask`: mask a file of any size."""

import sys
from typing import BinaryIO

import click

from airlock.cli import Unusable

_BLOCK = 1 << 16


@click.command("mask")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--kind", "kinds", multiple=True, help="Mask only these kinds; repeatable.")
@click.option(
    "--policy", type=click.Path(dir_okay=False), help="Use this policy's masking section."
)
def command(file: BinaryIO, kinds: tuple[str, ...], policy: str | None) -> None:
    """Write FILE, or standard input, with placeholders for personal data and secrets."""
    from airlock.core.config import AirlockConfig
    from airlock.masking import Masker, Outside
    from airlock.masking.kinds import SECRET
    from airlock.stores.memory import MemoryStore

    settings = {}
    if policy:
        from airlock import load_policy

        settings = dict(load_policy(policy).settings)
        settings["mask_patterns"] = dict(settings.get("mask_patterns", ()))
    if kinds:
        names = [name.strip().upper() for kind in kinds for name in kind.split(",")]
        settings |= {"pii_kinds": names, "mask_secrets": SECRET in names}
    for limit in ("max_output_chars", "max_output_bytes"):
        settings.pop(limit, None)
    stream = Masker(AirlockConfig(**settings), MemoryStore(), lambda: None).stream(Outside())

    output = sys.stdout.buffer
    block = file.read1(_BLOCK)  # type: ignore[attr-defined]
    if block.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Unusable("The input is UTF-16, in which nothing would be found. Convert it to UTF-8.")
    while block:
        output.writelines(stream.feed(block))
        output.flush()
        block = file.read1(_BLOCK)  # type: ignore[attr-defined]
    output.writelines(stream.close())
