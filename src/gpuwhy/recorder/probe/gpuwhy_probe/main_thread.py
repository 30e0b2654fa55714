"""Has the main thread make a call between two bytecodes, as it would a signal handler, but with no signal."""

from __future__ import annotations

import ctypes
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Errand:
    """It must outlive the request. What `work` raises, such as KeyboardInterrupt, is raised in the job's code."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._is_pending = work, False

    def request(self) -> None:
        if self._is_pending:
            return
        if skip_code := getattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code", None):
            skip_code(Errand.__bool__.__code__)
        self._is_pending = True
        # A ctypes callback would swallow exceptions. PyObject_IsTrue gives the 0 or -1 that a pending call must.
        if ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(self)):
            self._is_pending = False

    def __bool__(self) -> bool:
        # Within a compiled function, torch.compile would try to compile whatever is called from here.
        set_compiler = getattr(sys.modules.get("torch._C._dynamo.eval_frame"), "set_eval_frame", None)
        compiler = set_compiler(None) if set_compiler else None
        try:
            self._work()
        finally:
            self._is_pending = False
            if set_compiler:
                set_compiler(compiler)
        return False
