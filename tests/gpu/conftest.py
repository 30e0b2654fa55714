import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest


@pytest.fixture(scope="session")
def first_gpu():
    """The environment variables that select it."""
    has_cuda = [sys.executable, "-c", "import torch; raise SystemExit(not torch.cuda.is_available())"]
    if not shutil.which("nvidia-smi") or not find_spec("torch") or subprocess.run(has_cuda).returncode:
        pytest.skip("needs an NVIDIA GPU and a CUDA build of PyTorch")
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return {"CUDA_VISIBLE_DEVICES": first, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
