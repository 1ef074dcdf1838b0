"""A firewall between an LLM agent and its tools.

The public names are listed once, in `__init__.pyi`, where type checkers see them. Each is imported
on first use, so that a command or a small program loads only what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
