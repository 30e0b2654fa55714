"""The code that drives a real card, as far as it goes without one: CPU tensors and the NVML stand-in."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gpuwhy
from gpuwhy.calibration.measure.bench import IMPLEMENTATIONS, Kernel
from gpuwhy.calibration.measure.measurements import read_measurements
from gpuwhy.calibration.measure.torch_kernels import launcher
from tests.recorder.conftest import wait_until
from tests.recorder.standin import BUSY, IDLE_T4, MIG, uuid_of

torch = pytest.importorskip("torch")
COMMAND = [sys.executable, Path(__file__).with_name("cuda_on_cpu.py")]
SAVED = "gpu-profile.measurements.jsonl"


def calibrate(folder, environment, uuids, *arguments):
    environment |= {"CUDA_UUIDS": ",".join(uuids)}
    return subprocess.run([*COMMAND, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_every_implementation_does_the_same_work(implementation):
    from torch.utils.flop_counter import FlopCounterMode

    kernel = Kernel("matmul", 32, 24, 16, implementation=implementation)
    launch = launcher(torch, kernel, torch.device("cpu"))
    launch()
    in_place = {torch.ops.aten.addmm_: lambda out, a, b, **_: 2 * a[0] * a[1] * b[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        product = launch()
    assert counter.get_total_flops() == kernel.flops
    torch.testing.assert_close(product, launcher(torch, Kernel("matmul", 32, 24, 16), torch.device("cpu"))())


@pytest.mark.parametrize("dtype", ["fp32", "tf32", "fp16", "bf16"])
def test_a_kernels_bytes_are_those_of_its_tensors(dtype):
    for op, tensors in {"relu": 2, "add": 3, "copy": 2, "softmax": 2, "norm": 2, "matmul": 3}.items():
        kernel = Kernel(op, 16, 16, 16, dtype)
        result = launcher(torch, kernel, torch.device("cpu"))()
        assert kernel.bytes == tensors * result.nbytes
        assert result.std() > 0


def test_a_whole_run_reads_the_card_that_pytorch_uses(machine, tmp_path):
    environment = machine(BUSY, IDLE_T4 | {"clock": 1230, "power": 44})
    done = calibrate(tmp_path, environment, [uuid_of(1), uuid_of(0)], "--json")
    assert done.returncode == 0, done.stderr
    report, saved = json.loads(done.stdout), read_measurements(tmp_path / SAVED)
    assert (saved.card.uuid, saved.card.power_limit_w, saved.card.simulated) == (uuid_of(1), 70, False)
    assert len(saved.trials) == saved.planned_trials
    assert {point["clock_mhz"] for point in report["points"]} == {1230}
    assert {point["power_w"] for point in report["points"]} - {None} == {44}
    assert report["governor"] is None
    assert 0 < saved.of("true_clock")[0].seen.true_clock_mhz <= 1000
    assert report["orders"]["plain_ms"] > 0
    assert "host_bound" in [note["code"] for note in report["notes"]]  # a CPU's launch is its kernel


@pytest.mark.parametrize(
    ("gpus", "uuids", "arguments", "message"),
    [
        ([IDLE_T4, BUSY], [uuid_of(0), uuid_of(1)], ["--gpu", uuid_of(1)[:12]], "GPU 1 (Tesla T4) is 98% busy"),
        ([IDLE_T4], [uuid_of(0)], ["--gpu", "3"], "names no single GPU"),
        ([IDLE_T4, IDLE_T4], ["", ""], [], "does not show which card"),
        ([MIG], [uuid_of(0, 1)], [], "split by MIG"),
        ([{key: value for key, value in IDLE_T4.items() if key != "clock"}], [""], [], "gives no clock"),
    ],
)
def test_an_unsuitable_card_is_refused(machine, tmp_path, gpus, uuids, arguments, message):
    done = calibrate(tmp_path, machine(*gpus), uuids, *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.iterdir())


def test_a_cuda_failure_gives_one_message_and_keeps_the_trials(machine, tmp_path):
    done = calibrate(tmp_path, machine(IDLE_T4, old_driver=True) | {"CUDA_FAILS_AT": "90"}, [uuid_of(0)])
    assert done.returncode == 2
    assert "CUDA out of memory. Check" in done.stderr
    assert f"`gpuwhy calibrate {SAVED}`" in done.stderr
    assert len(read_measurements(tmp_path / SAVED).trials) >= 2


def test_ctrl_c_keeps_the_trials(machine, tmp_path):
    saved, environment = tmp_path / SAVED, machine(IDLE_T4) | {"CUDA_UUIDS": uuid_of(0)}

    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored

    options = {"cwd": tmp_path, "env": environment, "stderr": subprocess.PIPE, "text": True, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen(COMMAND, **options) as process:
        wait_until(lambda: saved.exists() and saved.read_text().count("\n") > 12)
        process.send_signal(signal.SIGINT)
        assert "Stopped. What was measured is kept" in process.stderr.read()
    assert process.returncode == 130
    assert "incomplete" in [note.code for note in gpuwhy.calibrate(saved).notes]
