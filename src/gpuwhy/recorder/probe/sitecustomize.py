"""Starts the probe, then steps aside for the user's own sitecustomize. Any Python must be able to parse this."""

import os
import sys

try:
    if sys.hexversion >= 0x03090000 and "gpuwhy_probe" not in sys.modules:
        __import__("gpuwhy_probe.lifetime").lifetime.start_for_job()
except Exception:
    pass

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
_own = sys.modules.pop("sitecustomize", None)  # held, since Python 2 empties a module that nobody holds
__import__("sitecustomize")  # `site` expects the ImportError if there is none
