"""Keeps output readable on a stream that is not UTF-8, such as a pipe on Windows."""

import codecs
import sys
from io import TextIOWrapper

_STAND_INS = dict(zip("▁▂▃▄▅▆▇█▏→µ", "_.,-=+*#|>u", strict=True))
_HANDLER = "gpuwhy_ascii"


def fall_back_to_ascii() -> None:
    codecs.register_error(_HANDLER, _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(_STAND_INS.get(char, "?") for char in error.object[error.start : error.end]), error.end
