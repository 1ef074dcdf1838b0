"""A progress bar for the commands that read whole trails."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from airlock.audit.reader import Path, Progress


@contextmanager
def progress_bar(label: str, *paths: Path, hidden: bool = False) -> Iterator[Progress]:
    """Drawn on standard error, where that is a terminal."""
    import click

    size = sum(map(os.path.getsize, paths))
    hidden = hidden or not sys.stderr.isatty()
    with click.progressbar(length=size, label=label, file=sys.stderr, hidden=hidden) as bar:
        yield bar.update
