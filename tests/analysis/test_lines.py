"""Which line is charged, and with what cause."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwhy.analysis.lines.charging import Feeder, IdleStack
from gpuwhy.analysis.lines.ranking import rank_lines
from gpuwhy.model.stacks import Frame

SITE = "/opt/venv/lib/python3.12/site-packages/"


def own(line, source, function="main", in_loop=True):
    return Frame("/home/me/train.py", line, function, source, in_loop)


def library(path, function, line=1, source=None):
    return Frame(SITE + path, line, function, source)


MODULE = library("torch/nn/modules/module.py", "_call_impl")
MAP = library("datasets/arrow_dataset.py", "map")
PIPELINE = library("transformers/pipelines/pt_utils.py", "__next__")


@pytest.mark.parametrize(
    ("source", "below", "cause"),
    [
        ("for x in data:", [library("torch/utils/data/dataloader.py", "__next__")], "loader"),
        ("total += loss.item()", [], "synchronization"),
        ("x = x.to(device)", [], "copy"),
        ("save(state)", [library("torch/serialization.py", "save")], "checkpoint"),
        ("log.info(text)", [Frame("/usr/lib/python3.12/logging/__init__.py", 1, "info")], "io"),
        ("gc.collect()", [], "garbage_collection"),
        ("y = fast(x)", [library("torch/_dynamo/convert_frame.py", "__call__")], "compilation"),
        ("y = model(x)", [library("torch/nn/modules/linear.py", "forward")], "launches"),
        ("time.sleep(1)  # then .item()", [], "host_work"),
    ],
)
def test_the_users_line_pays_and_the_stack_gives_the_cause(source, below, cause):
    (line,) = rank_lines([IdleStack((own(7, source), *below), 3.0)], 10.0)
    assert (line.file, line.line, line.cause, line.share) == ("/home/me/train.py", 7, cause, 0.3)


@pytest.mark.parametrize("source", ["loss = step(next(data_iter))", "losses = [step(x) for x in loader]"])
def test_a_line_that_takes_a_batch_and_uses_it_is_not_all_loading(source):
    def cause(*below):
        return rank_lines([IdleStack((own(7, source), *below), 3.0)], 10.0)[0].cause

    assert cause(own(3, "return loss.item()", "step")) == "synchronization"
    assert cause(MODULE) == "launches"
    assert cause(own(20, "yield decode(path)", "images")) == "loader"


@pytest.mark.parametrize(
    ("source", "below", "cause"),
    [
        ("data = data.map(embed)", [MAP, own(3, "return model(x).cpu()", "embed")], "synchronization"),
        ("data = data.map(model)", [MAP, MODULE], "launches"),
        ("rows = data[start:end]", [library("datasets/arrow_dataset.py", "__getitem__")], "loader"),
        ("for out in pipe(dataset):", [PIPELINE, MODULE], "launches"),
        ("for out in pipe(dataset):", [PIPELINE, library("torch/utils/data/dataloader.py", "__next__")], "loader"),
        ("for y in predict(loader):", [own(3, "yield model(x)", "predict"), MODULE], "launches"),
        ("for x in batches():", [MODULE, library("torchvision/transforms/transforms.py", "forward")], "loader"),
    ],
)
def test_a_model_that_runs_inside_a_pass_over_data_is_not_the_loader(source, below, cause):
    assert rank_lines([IdleStack((own(7, source), *below), 3.0)], 10.0)[0].cause == cause


def test_a_trainer_is_split_by_what_it_does():
    top = own(30, "trainer.train()"), library("transformers/trainer.py", "_inner_training_loop")
    loading = library("transformers/trainer.py", "get_batch_samples", 50), library("queue.py", "get")
    saving = library("transformers/trainer.py", "_save_checkpoint", 90), library("torch/serialization.py", "save")
    rotating = saving[0], library("transformers/trainer_utils.py", "rotate_checkpoints")
    parts = {loading: 3.0, saving: 1.0, rotating: 0.5}
    lines = rank_lines([IdleStack((*top, *part), idle_s) for part, idle_s in parts.items()], 10.0)
    assert [(line.line, line.cause, line.call) for line in lines] == [
        (30, "loader", "get_batch_samples at transformers/trainer.py:50"),
        (30, "checkpoint", "_save_checkpoint at transformers/trainer.py:90"),
    ]


def test_a_script_in_a_bin_folder_is_the_users_unless_it_only_starts_a_package():
    script = Frame("/home/me/bin/train", 4, "<module>", "torch.save(state)")
    for below, line in [(library("torch/serialization.py", "save"), 4), (library("tool/main.py", "main", 9), 9)]:
        assert rank_lines([IdleStack((script, below), 3.0)], 10.0)[0].line == line


@pytest.mark.parametrize("file", ["/home/me/net/src/lightning/net.py", "/home/me/src/diffusers/examples/train.py"])
def test_a_file_near_a_librarys_clone_is_still_the_users(file):
    clone = Frame("/home/me/lightning/src/lightning/pytorch/core/module.py", 3, "log")
    assert rank_lines([IdleStack((own(7, "fit()"), Frame(file, 9, "step"), clone), 3.0)], 10.0)[0].file == file


def test_ranks_are_merged_only_where_they_agree():
    idle_s = {0: 4.0, 1: 1.0, 2: 1.2}
    stacks = [IdleStack((own(7, "sleep(1)"),), seconds, Feeder(str(rank), rank)) for rank, seconds in idle_s.items()]
    assert [(line.ranks, line.idle_s) for line in rank_lines(stacks, 10.0)] == [((0,), 4.0), ((1, 2), 1.1)]


def test_a_healthy_job_lists_no_line():
    assert rank_lines([IdleStack((own(7, "loss.item()"),), 0.3)], 10.0) == ()


@given(st.lists(st.tuples(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.floats(0.001, 5)), max_size=30))
def test_no_second_is_charged_twice(drawn):
    stacks = [IdleStack(tuple(own(n, "work()", f"f{n}", False) for n in path), idle_s) for path, idle_s in drawn]
    total_s = sum(stack.idle_s for stack in stacks)
    idle_s = [line.idle_s for line in rank_lines(stacks, total_s + 1)]
    assert idle_s == sorted(idle_s, reverse=True)
    assert sum(idle_s) <= total_s + 1e-9
