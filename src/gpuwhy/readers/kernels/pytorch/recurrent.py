"""LSTM, GRU and plain recurrent layers as cuDNN runs them: one matmul for all inputs, then two kernels a step."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gpuwhy.readers.kernels.flops import product
from gpuwhy.readers.kernels.pytorch.memory.allocations import tensors_in
from gpuwhy.readers.kernels.pytorch.rows import Launch, Rows, factor_dtype, size_bytes

_HOST_CALLS_A_STEP = 0.5  # cuDNN launches from C++, which is quicker than an operator; assumed


def recurrent_layers(rows: Rows, sequence: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    """`torch.lstm` and its kin, on a padded or a packed sequence."""
    rows.has_recurrent_layers = True
    if is_packed := not isinstance(arguments[2], bool):
        steps, arguments = len(arguments[0]), arguments[1:]
    first_states, weights, _, layers, dropout, training, both_ways = arguments[:7]
    if not is_packed:
        sequence = (sequence.transpose(0, 1) if arguments[7] else sequence).contiguous()
        steps = len(sequence)
    states, ways = tensors_in(first_states), 1 + both_ways
    each = len(weights) // (layers * ways)
    for layer in range(layers):
        if layer and training and dropout:
            sequence = torch.native_dropout(sequence, dropout, True)[0]
        own = weights[layer * ways * each : (layer + 1) * ways * each]
        sequence = _Layer.apply(rows, steps, ways, sequence, *own)  # type: ignore[no-untyped-call]
    last = sequence.flatten(0, -2)[:1, :1]
    last_states = [last.expand(state.shape).clone() for state in states]
    return sequence.transpose(0, 1) if not is_packed and arguments[7] else sequence, *last_states


class _Layer(torch.autograd.Function):
    """For each direction `weights` has the inputs' matrix, the state's, then any biases and projection."""

    @staticmethod
    def forward(ctx: Any, rows: Rows, steps: int, ways: int, sequence: Tensor, *weights: Tensor) -> Tensor:
        gate_count, width = weights[1].shape
        output = sequence.new_empty(*sequence.shape[:-1], ways * width)
        gates = sequence.new_empty(*sequence.shape[:-1], ways * gate_count)
        rows.add(
            _whole("inputs", [sequence, weights[0]], gates, ways, (_tokens(gates), gate_count, sequence.shape[-1]))
        )
        rows.add(*_steps(gates, output, weights, steps, ways))
        ctx.rows, ctx.steps, ctx.ways = rows, steps, ways
        ctx.save_for_backward(sequence, gates, output, *weights)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        sequence, gates, output, *weights = ctx.saved_tensors
        with ctx.rows.as_one_call():
            to_gates, to_sequence, *to_weights = map(torch.empty_like, (gates, sequence, *weights))
        tokens, (gate_count, width), features = _tokens(gates), weights[1].shape, sequence.shape[-1]
        ctx.rows.add(*_steps(upstream, to_gates, weights, ctx.steps, ctx.ways, backward=True))
        ctx.rows.add(
            _whole("input_grad", [to_gates, weights[0]], to_sequence, ctx.ways, (tokens, features, gate_count), "nn"),
            _whole("weight_grad", [to_gates, sequence], to_weights[0], ctx.ways, (gate_count, features, tokens), "tn"),
            _whole("state_weight_grad", [to_gates, output], to_weights[1], ctx.ways, (gate_count, width, tokens), "tn"),
        )
        return None, None, None, to_sequence, *to_weights


def recurrent_cell(rows: Rows, input: Tensor, state: Any, to_gates: Tensor, from_state: Tensor, *biases: Any) -> Any:
    """`torch.lstm_cell` and `torch.gru_cell`: two matmuls, and one kernel for the gates."""
    states = tensors_in(state)
    gates = input @ to_gates.t(), states[0] @ from_state.t()
    found = _Cell.apply(rows, len(states), states[-1], *gates, *tensors_in(biases))  # type: ignore[no-untyped-call]
    return found[0] if isinstance(state, Tensor) else found


class _Cell(torch.autograd.Function):
    """`inputs` has the state, the gates from each matmul, and any biases."""

    @staticmethod
    def forward(ctx: Any, rows: Rows, state_count: int, *inputs: Tensor) -> tuple[Tensor, ...]:
        with rows.as_one_call():
            gates, *states = map(torch.empty_like, (inputs[1], *[inputs[0]] * state_count))
        rows.add(Launch("recurrent_cell", "elementwise", inputs, [gates, *states]))
        ctx.rows = rows
        ctx.save_for_backward(gates, inputs[0], *inputs[3:])
        return tuple(states)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gates, state, *biases = ctx.saved_tensors
        with ctx.rows.as_one_call():
            to_gates, to_state = torch.empty_like(gates), torch.empty_like(state)
        ctx.rows.add(Launch("recurrent_cell_backward", "elementwise", [*upstream, gates, state], [to_gates, to_state]))
        to_biases = [to_gates.sum(0)] * len(biases) if biases else []
        return None, None, to_state, to_gates, to_gates, *to_biases


def _tokens(sequence: Tensor) -> int:
    return sequence.shape[:-1].numel()


def _whole(
    name: str, reads: list[Tensor], result: Tensor, ways: int, sizes: tuple[int, int, int], layout: str = "nt"
) -> Launch:
    columns = product(ways, *sizes)._asdict() | {"dtype": factor_dtype(reads[0], "rnn"), "layout": layout}
    return Launch(f"recurrent_{name}", "matmul", reads, [result], columns)


def _steps(
    source: Tensor, result: Tensor, weights: Sequence[Tensor], steps: int, ways: int, *, backward: bool = False
) -> list[Launch]:
    each_step = {"host_calls": _HOST_CALLS_A_STEP}
    step_bytes, batch = size_bytes([source, result]) / steps, -(-_tokens(source) // steps)
    launches = []
    for matrix in (weight for weight in weights[1 : len(weights) // ways] if weight.dim() == 2):
        n, k = matrix.shape[::-1] if backward else matrix.shape
        launch = _whole("state", [matrix, source], result, ways, (batch, n, k), "nn" if backward else "nt")
        launch.columns |= each_step | {"bytes": ways * size_bytes([matrix]) + step_bytes}
        launches.append(launch)
    cell = Launch("recurrent_cell", "elementwise", [source], [result], each_step | {"bytes": 2 * step_bytes})
    return [*launches, cell] * steps
