"""A plan run and timed on a real GPU. This has not run on one yet; with `-s` it prints the measured gain."""

import pytest

import gpuwhy

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU and a CUDA build of PyTorch")

STEPS = 200


def test_a_plan_gives_the_same_outputs_on_a_gpu_and_is_timed_there():
    layers = {"matmul": torch.nn.Linear(2048, 2048).cuda(), "stream": torch.nn.Softsign()}
    inputs = {"matmul": torch.randn(2048, 2048, device="cuda"), "stream": torch.randn(2**24, device="cuda")}
    steps = {name: [gpuwhy.kernels_of(layer, inputs[name])] * STEPS for name, layer in layers.items()}
    try:
        plan = gpuwhy.reorder(steps, device=torch.cuda.get_device_name())
    except gpuwhy.GpuwhyError:  # a GPU that the catalogue lacks can still run a plan
        plan = gpuwhy.reorder(steps, device="T4")
    tasks = {name: torch.nn.Sequential(*[layer] * STEPS) for name, layer in layers.items()}

    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        outputs = plan.run(tasks, inputs=inputs)
        assert all(torch.equal(outputs[name], tasks[name](inputs[name])) for name in tasks)
        timing = plan.measure(lambda: tasks, inputs=inputs)

    print(plan, timing, sep="\n")
    assert timing.ran_on == torch.cuda.get_device_name()
    assert timing.outputs_equal
