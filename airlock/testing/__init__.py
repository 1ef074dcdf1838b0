"""Tests of policies: the real pipeline, with a frozen clock and stand-in tools.

Nothing is imported until it is used, since every pytest run loads the plugin in this package.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
