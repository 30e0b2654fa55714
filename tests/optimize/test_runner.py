from functools import partial
from itertools import count, groupby
from types import SimpleNamespace

import pytest

import gpuwhy
from gpuwhy import GpuwhyError
from gpuwhy.optimize.reordering.run import timing
from tests.optimize.making import cool, hot

STEPS = 6


@pytest.fixture(scope="module")
def plan():
    plan = gpuwhy.reorder({"a": [hot(60)] * STEPS, "b": [cool(60)] * STEPS}, device="T4")
    assert plan.switches > 3
    return plan


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def logging_steps(log, name, steps=STEPS):
    for step in range(steps):
        log.append(name)
        yield step


def test_generators_and_functions_run_in_the_order_of_the_plans_table(plan):
    log = []
    outputs = plan.run({"a": logging_steps(log, "a"), "b": [partial(log.append, "b")] * STEPS})
    assert log == plan.kernels.table["task"].repeat_by(plan.kernels.table["repeat"] // 60).explode().to_list()
    assert outputs == {"a": list(range(STEPS)), "b": [None] * STEPS}


def test_layers_and_micro_batches_give_the_outputs_of_running_one_after_another(torch):
    layers = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()) for _ in range(STEPS)))
    norm, x, batches = torch.nn.LayerNorm(8), torch.randn(4, 8), torch.randn(STEPS, 3, 8)
    large = torch.empty(10**8, 8, device="meta")
    steps = {"a": [hot(60)] * STEPS, "b": [gpuwhy.kernels_of(norm, large)] * STEPS}
    plan = gpuwhy.reorder(steps, device="T4")
    outputs = plan.run({"a": layers, "b": (norm(batch) for batch in batches)}, inputs={"a": x})
    assert plan.switches > 1
    assert torch.equal(outputs["a"], layers(x))
    assert torch.equal(torch.stack(outputs["b"]), norm(batches))


def test_one_tasks_gradient_and_autocast_modes_do_not_reach_the_other(plan, torch):
    layer, x = torch.nn.Linear(4, 4), torch.randn(2, 4)

    def serve():
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            yield from (layer(x) for _ in range(STEPS))

    outputs = plan.run({"a": serve(), "b": (layer(x) for _ in range(STEPS))})
    assert {(y.dtype, y.requires_grad) for y in outputs["a"]} == {(torch.bfloat16, False)}
    assert {(y.dtype, y.requires_grad) for y in outputs["b"]} == {(torch.float32, True)}
    assert torch.is_grad_enabled()
    assert not torch.is_autocast_enabled("cpu")


def test_inference_mode_across_a_yield_is_refused_and_undone(plan, torch):
    def serve():
        with torch.inference_mode():
            yield from range(STEPS)

    with pytest.raises(GpuwhyError, match="Decorate"):
        plan.run({"a": serve(), "b": range(STEPS)})
    assert not torch.is_inference_mode_enabled()
    assert plan.run({"a": torch.inference_mode()(serve)(), "b": range(STEPS)})["a"] == list(range(STEPS))


def test_tasks_that_share_the_global_random_generator_are_warned_of(plan, torch):
    with pytest.warns(UserWarning, match="torch.Generator") as caught:
        plan.run({name: [partial(torch.rand, 1)] * STEPS for name in "ab"})
    assert caught[0].filename == __file__


@pytest.mark.parametrize("steps", [2, 9])
def test_a_generator_of_another_length_runs_whole(plan, steps):
    with pytest.warns(UserWarning, match=f"has {steps} steps"):
        assert plan.run({"a": logging_steps([], "a", steps), "b": range(STEPS)})["a"] == list(range(steps))


@pytest.mark.parametrize(
    ("b", "message"), [({}, "'a' and 'b'"), ({"b": [1]}, "planned with 6"), ({"b": len}, "iterable")]
)
def test_tasks_unlike_the_plans_are_refused_before_any_step(plan, b, message):
    log = []
    with pytest.raises(GpuwhyError, match=message):
        plan.run({"a": logging_steps(log, "a"), **b})
    assert not log


def test_a_steps_error_says_which_step(plan):
    with pytest.raises(ZeroDivisionError) as caught:
        plan.run({"a": range(STEPS), "b": (1 / (2 - step) for step in range(STEPS))})
    assert caught.value.__notes__ == ["In step 3 of the task 'b'."]


def test_measuring_runs_both_orders_and_sets_the_gain_beside_the_predicted_one(plan):
    log = []
    timed = plan.measure(lambda: {name: logging_steps(log, name) for name in "ab"}, repeats=2, rest_s=0)
    orders = ["".join(log[start : start + 2 * STEPS]) for start in range(0, len(log), 2 * STEPS)]
    assert orders.count("a" * STEPS + "b" * STEPS) == 3
    assert len(set(orders)) == 2
    assert timed.outputs_equal is True
    assert timed.predicted_gain == pytest.approx(plan.expected.gain)
    assert timed.gain == pytest.approx(1 - timed.latency_ms / timed.baseline_ms)
    assert ("say nothing of a GPU" in " ".join(str(timed).split())) == (timed.ran_on is None)


def test_each_order_gets_its_own_time(plan, monkeypatch):
    log = []
    monkeypatch.setattr(timing, "time", SimpleNamespace(sleep=id, perf_counter=lambda: len(list(groupby(log)))))
    timed = plan.measure(lambda: log.clear() or {name: logging_steps(log, name) for name in "ab"}, repeats=3)
    assert (timed.baseline_ms, timed.latency_ms) == (2000, 1000 * len(plan.blocks))  # a second for each block


def test_measuring_notices_tasks_that_are_not_independent(plan, torch):
    def sharing():
        counter = count()
        return {name: [lambda: {"x": torch.tensor([next(counter), torch.nan])}] * STEPS for name in "ab"}

    def apart():
        return {name: [lambda: {"x": torch.tensor([1, torch.nan])}] * STEPS for name in "ab"}

    def opaque():
        return {name: [object] * STEPS for name in "ab"}

    answers = [plan.measure(tasks, repeats=1, rest_s=0).outputs_equal for tasks in (sharing, apart, opaque)]
    assert answers == [False, True, None]
