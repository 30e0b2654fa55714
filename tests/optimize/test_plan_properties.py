import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.model.kernels import Kernels
from gpuwhy.simulator.simulate import simulate
from tests.optimize.making import (
    best_phase_mean,
    blocks_ms,
    costs_on_t4,
    every_order,
    kernels,
    phase_mean,
    row,
    runs_of,
)

CLOCKS, SHARES = st.floats(500, 1590), st.floats(0, 1)
ANY_ROW = st.tuples(st.floats(0.01, 70), CLOCKS, SHARES, st.sampled_from([1, 1, 1, 2, 7, 30]))
LONG_ROW = st.tuples(st.floats(10, 60), CLOCKS, SHARES, st.just(1))
OPTIONS = st.fixed_dictionaries(
    {
        "objective": st.sampled_from(["latency", "energy"]),
        "switch_cost_ms": st.sampled_from([0, 0.05, 4]),
        "min_block_ms": st.sampled_from([0, 0, 12, 90]),
    }
)


def named(tasks):
    return {
        f"t{t}": kernels(*(row(f"t{t}.k{k}", *values[:3], repeat=values[3]) for k, values in enumerate(rows)))
        for t, rows in enumerate(tasks)
    }


def tasks_of(rows, most_rows, most_tasks):
    return st.lists(st.lists(rows, min_size=1, max_size=most_rows), min_size=2, max_size=most_tasks).map(named)


@settings(max_examples=25)
@given(tasks_of(ANY_ROW, 5, 4), OPTIONS, st.sampled_from(["T4", "T4", "L4", "A100", "H100"]))
def test_every_plan_is_valid_replays_and_is_no_worse_than_the_baselines(tmp_path_factory, tasks, options, device):
    plan = gpuwhy.reorder(tasks, device=device, **options)

    for name, task in tasks.items():
        assert runs_of(plan.kernels.table, name) == runs_of(task.table)
    blocks = blocks_ms(plan)
    last_blocks = {task: position for position, (task, _) in enumerate(blocks)}.values()
    assert all(ms >= options["min_block_ms"] - 1e-6 for at, (_, ms) in enumerate(blocks) if at not in last_blocks)
    assert plan.switches == len(blocks) - 1
    assert plan.kernels.table["task"].null_count() == (plan.switches if options["switch_cost_ms"] else 0)

    plan.save(path := tmp_path_factory.mktemp("plan") / "plan.csv")
    replay = gpuwhy.predict(path, device=device)
    assert (replay.latency_ms, replay.energy_j) == pytest.approx((plan.latency_ms, plan.energy_j), rel=1e-9)

    if options["objective"] == "latency":
        assert plan.latency_ms <= min(plan.baseline_ms, plan.round_robin_ms) * (1 + 1e-9)
    else:
        assert plan.energy_j <= min(plan.baseline_energy_j, plan.round_robin_energy_j) * (1 + 1e-9)
    assert plan.lower_bound_ms <= min(plan.latency_ms, plan.baseline_ms, plan.round_robin_ms) * (1 + 1e-9)


@settings(max_examples=25)
@given(st.one_of(tasks_of(LONG_ROW, 5, 2), tasks_of(LONG_ROW, 2, 3)))
def test_small_plans_are_within_one_percent_of_brute_force(tasks):
    plan = gpuwhy.reorder(tasks, device="T4")
    assert phase_mean(costs_on_t4(plan.kernels)) <= 1.01 * best_phase_mean(tasks.values())


@pytest.mark.parametrize(("objective", "figure"), [("latency", "latency_ms"), ("energy", "energy_j")])
@pytest.mark.parametrize("seed", range(4))
def test_hot_and_cool_tasks_where_order_matters_are_within_one_percent_too(seed, objective, figure):
    random = np.random.default_rng(seed)
    kinds = ((700, 1000), (0.8, 1)), ((1400, 1590), (0, 0.2))
    rows = [[(*(random.uniform(*r) for r in ((10, 60), *kind)), 1) for _ in range(5)] for kind in kinds]
    plan = gpuwhy.reorder(tasks := named(rows), device="T4", objective=objective)
    as_given = costs_on_t4(Kernels(pl.concat(task.table for task in tasks.values())))
    enough = 1.01 * best_phase_mean(tasks.values(), figure)
    assert phase_mean(costs_on_t4(plan.kernels), figure) <= enough < phase_mean(as_given, figure)


@settings(max_examples=25)
@given(tasks_of(ANY_ROW, 3, 2), st.sampled_from([0, 0.3, 19.9]))
def test_no_order_at_any_phase_beats_the_lower_bound(tasks, phase_ms):
    bound_ms = gpuwhy.reorder(tasks, device="T4").lower_bound_ms
    costs = costs_on_t4(Kernels(pl.concat(task.table for task in tasks.values())))
    best_ms = min(simulate(costs.take(order), phase_ms=phase_ms).latency_ms for order in every_order([()] * len(costs)))
    assert bound_ms <= best_ms * (1 + 1e-9)


SIZES, REPEATS = st.sampled_from([1, 64, 2048]), st.sampled_from([1, 1, 0, 40, 900])
SHAPED_ROW = st.one_of(
    st.fixed_dictionaries({"op": st.just("matmul"), "m": SIZES, "n": SIZES, "k": SIZES, "repeat": st.integers(1, 30)}),
    st.fixed_dictionaries({"op": st.just("elementwise"), "bytes": st.floats(1, 1e8), "repeat": REPEATS}),
    st.fixed_dictionaries({"op": st.just("idle"), "latency_ms": st.floats(0, 30)}),
)


@settings(max_examples=15)
@given(
    st.lists(st.lists(SHAPED_ROW, max_size=5), min_size=2, max_size=3),
    OPTIONS,
    st.fixed_dictionaries({"power_limit_w": st.sampled_from([None, 50]), "launch_us": st.sampled_from([None, 0, 200])}),
    st.sampled_from(["T4", "L4"]),
)
def test_plans_of_shapes_gaps_and_host_waits_replay_and_keep_the_bound(tasks, options, gpu_settings, device):
    some_work = {"op": "softmax", "bytes": 1e6}
    plan = gpuwhy.reorder([kernels(*rows, some_work) for rows in tasks], device=device, **options, **gpu_settings)
    replay = gpuwhy.predict(plan.kernels, device=device, **gpu_settings)
    assert (replay.latency_ms, replay.energy_j) == pytest.approx((plan.latency_ms, plan.energy_j), rel=1e-9)
    assert plan.lower_bound_ms <= min(plan.latency_ms, plan.baseline_ms, plan.round_robin_ms) * (1 + 1e-9)


@st.composite
def graphs(draw):
    rows = []
    for index, values in enumerate(draw(st.lists(ANY_ROW, min_size=2, max_size=25))):
        earlier = st.lists(st.integers(0, index - 1), max_size=3) if index else st.just([])
        after = draw(st.one_of(st.none(), earlier, earlier) if index else earlier)
        names = None if after is None else [f"k{i}" for i in after]
        rows.append(row(f"k{index}", *values[:3], repeat=values[3], after=names))
    return rows


@settings(max_examples=15)
@given(graphs(), OPTIONS)
def test_branches_move_only_as_their_dependencies_allow(rows, options):
    other = kernels(row("other", 3.0, 1590.0, 0.0, repeat=20))
    plan = gpuwhy.reorder({"model": kernels(*rows), "other": other}, device="T4", **options)
    runs = runs_of(plan.kernels.table, "model")
    assert sorted(runs) == sorted(runs_of(kernels(*rows).table))
    last = {name: position for position, name in enumerate(runs)}
    for index, own in enumerate(rows):
        for needed in [f"k{index - 1}"] if own["after"] is None else own["after"]:
            assert last[needed] < runs.index(own["name"])


@settings(max_examples=15)
@given(tasks_of(ANY_ROW, 4, 3), st.floats(1.001, 2), OPTIONS)
def test_a_deadline_that_can_be_met_is_met(tasks, slack, options):
    name = list(tasks)[-1]
    deadline_ms = slack * gpuwhy.predict(tasks[name], device="T4").latency_ms
    plan = gpuwhy.reorder(tasks, device="T4", deadlines_ms={name: deadline_ms}, **options)
    table = plan.kernels.table
    up_to_its_end = table.head(table.with_row_index().filter(pl.col("task") == name)["index"].max() + 1)
    finish_ms = gpuwhy.predict(Kernels(up_to_its_end), device="T4").latency_ms
    assert plan.deadlines_met
    assert finish_ms == pytest.approx(plan.tasks[-1].finish_ms)
    assert finish_ms <= deadline_ms
