import pytest

import gpuwhy
from gpuwhy.readers.kernels.read import as_kernels

pytest.importorskip("torch", reason="needs the [torch] extra")

MODEL = """
import torch
import gpuwhy
from sizes_beside_model import WIDTH

def build():
    print("building")
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU()), torch.randn(4096, WIDTH)

def with_keywords():
    return torch.nn.Linear(WIDTH, 2), {"input": torch.randn(1, WIDTH)}

def needs_values():
    return torch.nn.Linear(int(torch.tensor(4).item()), 2), (torch.randn(1, 4),)

def train():
    return gpuwhy.kernels_of(*build(), training=True, optimizer="sgd")

def forgets_inputs():
    return torch.nn.ReLU()

def fails():
    return 1 / 0
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "sizes_beside_model.py").write_text("WIDTH = 1024")
    (tmp_path / "model.py").write_text(MODEL)
    return tmp_path / "model.py"


def test_predict_and_convert_agree(cli, model, tmp_path):
    latency_ms = cli.json("predict", f"{model}:build", "--device", "T4")["latency_ms"]
    assert latency_ms > 2 * 4096 * 1024 * 1024 / 8.1e9  # the T4's peak
    done = cli("convert", f"{model}:build", "-o", tmp_path / "kernels.csv")
    assert done.returncode == 0, done.stderr
    assert gpuwhy.predict(tmp_path / "kernels.csv", device="T4").latency_ms == pytest.approx(latency_ms)


@pytest.mark.parametrize(("function", "flops"), [("with_keywords", 4096), ("needs_values", 16), ("train", 2**34)])
def test_what_a_function_may_return(model, function, flops):
    assert as_kernels(f"{model}:{function}").table["flops"].sum() == flops


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("", "name the function"),
        (":absent", "no function 'absent'"),
        (":forgets_inputs", "example inputs"),
        (":fails", "line 23: ZeroDivisionError"),
    ],
)
def test_refusals(model, suffix, message):
    with pytest.raises(gpuwhy.GpuwhyError, match=message):
        as_kernels(f"{model}{suffix}")
