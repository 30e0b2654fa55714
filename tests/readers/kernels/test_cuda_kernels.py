"""Where CUDA launches other kernels than the CPU would."""

import itertools

import polars as pl
import pytest

import gpuwhy

torch = pytest.importorskip("torch", reason="needs the [torch] extra")
nn, functional = torch.nn, torch.nn.functional
attend = functional.scaled_dot_product_attention


class Calls(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def empty(*shape, dtype=torch.bfloat16, **options):
    return torch.empty(shape, dtype=dtype, device="meta", **options)


def table_of(function, *inputs, **options):
    return gpuwhy.kernels_of(Calls(function), *inputs, **options).table


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: functional.rms_norm(x, [8]), torch.float32),
        (lambda x: functional.interpolate(x, scale_factor=2.0), torch.float32),
        (lambda x: functional.cosine_similarity(x, x), torch.float32),
        (torch.linalg.vector_norm, torch.float32),
        (lambda x: functional.pad(x, (1, 1, 1, 1), "reflect"), torch.bfloat16),
        (lambda x: functional.max_pool3d(x, 2), torch.bfloat16),
    ],
)
def test_autocast_widens_what_cuda_does(function, dtype):
    results = []
    table_of(lambda x: results.append(function(x).dtype), empty(2, 4, 8, 8), autocast="bf16")
    assert results == [dtype]


def test_autocast_blocks_inside_forward_count():
    def blocks(x):
        with torch.autocast("cuda", torch.float16):
            y = x @ x
            with torch.autocast(x.device.type, enabled=False):
                y = y.float() @ x
            y = y @ x
        return y.float() @ x

    table = table_of(blocks, empty(8, 8, dtype=torch.float32))
    assert table.filter(op="matmul")["dtype"].to_list() == ["fp16", "fp32", "fp16", "fp32"]
    assert not torch.is_autocast_enabled("cuda")


def test_autocast_casts_a_weight_once():
    module = Calls(lambda layer, x: layer(layer(x)), nn.Linear(8, 8, bias=False))
    assert gpuwhy.kernels_of(module, empty(4, 8), autocast="bf16").table["op"].to_list() == ["copy", "matmul", "matmul"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_reruns_the_forward_pass_in_its_precision(reentrant):
    from torch.utils.checkpoint import checkpoint

    def table(function):
        block = nn.Sequential(nn.Linear(16, 16), nn.Dropout(), nn.Linear(16, 16), nn.GELU())
        example = empty(4, 16, dtype=torch.float32, requires_grad=True)
        return gpuwhy.kernels_of(Calls(function, block), example, training=True, autocast="bf16").table

    plain, rerun = table(lambda block, x: block(x)), table(lambda *call: checkpoint(*call, use_reentrant=reentrant))
    assert rerun["flops"].sum() == plain["flops"].sum() * 4 / 3
    assert set(rerun.filter(op="matmul")["dtype"]) == {"bf16"}
    assert rerun["name"].str.contains(r"native_dropout(\.\d)?$").sum() == 2


def test_8_bit_matmuls_are_costed_by_their_factors_and_not_their_scales():
    def in_fp8(left, right, scale):
        return torch._scaled_mm(left, right.t(), scale, scale, out_dtype=torch.bfloat16)

    fp8, int8, bf16 = (empty(8192, 8192, dtype=dtype) for dtype in (torch.float8_e4m3fn, torch.int8, torch.bfloat16))
    works = [
        gpuwhy.kernels_of(Calls(in_fp8), fp8, fp8, empty(dtype=torch.float32)),
        gpuwhy.kernels_of(Calls(lambda x: torch._int_mm(x, x.t())), int8),
        gpuwhy.kernels_of(Calls(lambda x: x @ x.t()), bf16),
    ]
    assert [work.table["dtype", "flops"].rows() for work in works] == [
        [(dtype, 2 * 8192**3)] for dtype in ("fp8", "int8", "bf16")
    ]
    *narrow_ms, bf16_ms = (gpuwhy.predict(work, device="H100").latency_ms for work in works)
    assert max(narrow_ms) < bf16_ms


@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (lambda x: x[0].t() @ x[0], [("matmul", "tn")]),
        (lambda x: x[0, ::2, ::2] @ x[0, :32], [("copy", "strided"), ("matmul", "nn")]),
        (lambda x: functional.layer_norm(x.mT, [64]), [("copy", "transposed"), ("norm", None)]),
        (lambda x: x.transpose(0, 1).reshape(64, -1), [("copy", "strided")]),
        (lambda x: x + x[0, 0], [("elementwise", "strided")]),
        (lambda x: x + x, [("elementwise", None)]),
    ],
)
def test_layouts_and_the_copies_that_they_force(function, rows):
    assert table_of(function, empty(4, 64, 64))["op", "layout"].rows() == rows


def test_channels_last_weights_turn_the_image_and_all_that_follows():
    module = nn.Sequential(nn.Conv2d(8, 8, 3, bias=False), nn.MaxPool2d(2)).to(memory_format=torch.channels_last)
    table = gpuwhy.kernels_of(module, empty(2, 8, 16, 16, dtype=torch.float32)).table
    assert table["op", "layout"].rows() == [("copy", "transposed"), ("conv", "nhwc"), ("reduce", "nhwc")]


def test_attentions_backward_pass_is_one_kernel_of_five_products():
    heads = [empty(2, 8, 1024, 64, requires_grad=True) for _ in range(3)]
    forward, backward = table_of(attend, *heads, training=True).filter(op="attention")["flops"]
    assert (forward, backward) == (2 * (product := 2 * 16 * 1024 * 1024 * 64), 5 * product)


@pytest.mark.parametrize(
    ("heads", "is_fused"),
    [(empty(2, 8, 64, 32), True), (empty(16, 64, 32), False), (empty(2, 8, 64, 32, dtype=torch.float64), False)],
)
def test_attention_that_no_fused_kernel_takes_writes_its_scores(heads, is_fused):
    assert ("softmax" not in table_of(attend, heads, heads, heads)["op"]) == is_fused


def test_unfused_attention_drops_scores_in_one_kernel():
    query, key, bias = empty(2, 8, 64, 32), empty(2, 2, 64, 32), empty(64, 64, 8).permute(2, 0, 1)  # as T5's lies
    table = table_of(lambda q, k, bias: attend(q, k, k, bias, 0.1, enable_gqa=True), query, key, bias)
    scores = 2 * 8 * 64 * 64
    assert table.filter(pl.col("name").str.contains("dropout|bernoulli"))["bytes"].to_list() == [(4 + 4 + 1) * scores]
    assert table.filter(op="matmul")["dtype", "flops"].rows() == [("fp32", 2 * scores * 32)] * 2


@pytest.mark.parametrize(
    ("optimizer", "kernels", "passes"), [("adamw", 8, 20), ("fused_adamw", 1, 7), ("sgd", 3, 8), (None, 0, 0)]
)
def test_the_optimizers_passes_over_the_weights(optimizer, kernels, passes):
    module = nn.Sequential(nn.Linear(8, 8, bias=False).requires_grad_(False), nn.Linear(8, 32, bias=False))
    table = gpuwhy.kernels_of(module, torch.zeros(4, 8), training=True, optimizer=optimizer).table
    step = table.filter(pl.col("name").str.starts_with("optimizer."))
    assert (len(step), step["bytes"].sum()) == (kernels, passes * 4 * 8 * 32)


def test_known_positions_decide_a_branch_with_no_guess():
    def masked_if_padded(x, mask):
        return x.sin() if mask.all() else x.cos()

    for mask, name in ((torch.tensor([True, True]), "sin"), (torch.tensor([True, False]), "cos")):
        kernels = gpuwhy.kernels_of(Calls(masked_if_padded), empty(2), mask)
        assert (kernels.table["name"][-1], kernels.notes) == (name, ())


def test_a_router_shares_the_tokens_evenly_and_says_so():
    def routed(router, *experts_and_tokens):
        *experts, tokens = experts_and_tokens
        chosen = router(tokens).argmax(-1)
        return [expert(tokens[chosen == at]) for at, expert in enumerate(experts)]

    module = Calls(routed, nn.Linear(8, 4), *(nn.Linear(8, 8) for _ in range(4)))
    kernels = gpuwhy.kernels_of(module, torch.zeros(100, 8))
    assert kernels.table.filter(op="matmul")["m"].to_list() == [100, 25, 25, 25, 25]
    assert [note.code for note in kernels.notes] == ["even_routing"]


def test_a_packed_sequence_costs_only_its_real_steps():
    def packed(layer, padded):
        output, _ = layer(nn.utils.rnn.pack_padded_sequence(padded, [5, 3]))
        return nn.utils.rnn.pad_packed_sequence(output)[0]

    table = gpuwhy.kernels_of(Calls(packed, nn.GRU(8, 16)), torch.zeros(5, 2, 8)).table
    assert table.filter(op="matmul")["m"][0] == 8


def test_a_loop_to_a_length_or_an_end_token_runs_to_the_length():
    def generate(head, state):
        going = torch.ones(2, dtype=torch.long)
        for step in itertools.count(1):
            going = going & ~(torch.full([2], step >= 3) | (head(state).argmax(-1) == 2))
            if going.max() == 0:
                break

    kernels = gpuwhy.kernels_of(Calls(generate, nn.Linear(8, 2000)), torch.zeros(2, 8))
    assert len(kernels.table.filter(op="matmul")) == 3
    assert [note.code for note in kernels.notes] == ["assumed_values"]


def test_work_that_a_mask_decides_asks_for_a_real_one():
    module, tokens = Calls(lambda x, mask: x[mask].sin()), empty(4, 8)
    with pytest.raises(gpuwhy.GpuwhyError, match="pass real ones"):
        gpuwhy.kernels_of(module, tokens, empty(4, dtype=torch.bool))
    assert gpuwhy.kernels_of(module, tokens, torch.tensor([True, False, True, False])).table["m"][-1] == 16


def test_a_ctc_loss_trains_the_layers_before_it():
    def loss(layer, frames, targets, lengths):
        return functional.ctc_loss(layer(frames).log_softmax(-1), targets, lengths, lengths)

    inputs = empty(50, 4, 8, dtype=torch.float32), empty(4, 10, dtype=torch.long), empty(4, dtype=torch.long)
    kernels = gpuwhy.kernels_of(Calls(loss, nn.Linear(8, 32)), *inputs, training=True)
    assert kernels.table["flops"].sum() == 2 * (2 * 200 * 8 * 32)
    assert "aten::ctc_loss" in kernels.notes[0].message


def test_a_complex_matmul_is_four_real_ones():
    assert table_of(lambda x: x @ x, empty(8, 8, dtype=torch.cfloat))["dtype", "flops"].rows() == [("fp32", 8 * 8**3)]


def test_a_bags_gradient_reaches_a_row_for_each_id():
    table = gpuwhy.kernels_of(nn.EmbeddingBag(1000, 16), empty(8, 20, dtype=torch.long), training=True).table
    assert table.filter(name="backward.embedding_bag_backward")["bytes"].item() == 2 * 8 * 20 * 16 * 4


def test_a_quantizers_own_kind_of_tensor_is_not_passed_off_as_understood():
    class Quantized(torch.Tensor):
        def __tensor_flatten__(self):
            return [], None

    kernels = gpuwhy.kernels_of(Calls(lambda weight: weight @ weight), torch.zeros(8, 8).as_subclass(Quantized))
    assert [(note.code, "Quantized" in note.message) for note in kernels.notes] == [("plain_tensors", True)]


def test_a_layer_may_be_converted_inside_forward():
    module = Calls(lambda layer, x: layer.to(torch.float32).cuda()(x.float()), nn.Linear(8, 8, dtype=torch.bfloat16))
    table = gpuwhy.kernels_of(module, empty(4, 8), training=True).table
    assert table.filter(op="matmul")["dtype"].to_list() == ["fp32", "fp32"]
    assert module.layers[0].weight.dtype == torch.bfloat16


def test_a_custom_function_gets_the_inputs_that_it_asks_autocast_for():
    class InFp32(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x

    table = table_of(lambda x: InFp32.apply(x @ x).softmax(axis=0), empty(8, 8), autocast="bf16")
    assert table.filter(op="matmul")["dtype"].to_list() == ["bf16", "fp32"]


def test_a_real_causal_mask_gives_the_causal_kernel():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, batch_first=True), 1)
    kernels = gpuwhy.kernels_of(encoder, torch.zeros(1, 512, 64), nn.Transformer.generate_square_subsequent_mask(512))
    assert kernels.table.filter(op="attention")["layout", "skipped_share"].rows() == [(None, 0.375)]
    assert not kernels.notes
