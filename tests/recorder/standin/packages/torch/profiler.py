"""A stand-in for PyTorch's profiler. Its trace is STANDIN_TRACE, and it takes a second to stop."""

import os
import shutil
import signal
import threading
import time


class profile:  # noqa: N801
    def __init__(self, **options):
        pass

    def start(self):
        assert threading.current_thread() is threading.main_thread()

    def stop(self):
        if callable(signal.getsignal(signal.SIGALRM)):
            signal.raise_signal(signal.SIGALRM)
        time.sleep(1)

    def export_chrome_trace(self, path):
        shutil.copy(os.environ["STANDIN_TRACE"], path)
