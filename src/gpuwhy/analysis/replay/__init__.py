"""Runs a trace again on paper, host and GPU together, without the profiler's cost or with any other change.

    program = program_of(traced_gpu)                       # from_trace.py; the profiler's cost is already out
    before = replay(program)                               # engine.py
    is_matmul = (program.work["op"] == "matmul").to_numpy()
    after = replay(program.with_durations(np.where(is_matmul, 0.5, 1) * program.duration_ns))
    speedup = before.length_ns / after.length_ns

A `Program` (program.py) is the host's time, cut into stretches that each end in a launch or a wait, and the GPU's work,
queued by stream. Its methods give changed copies, and can be chained: other durations, work taken out, host time scaled
by stretch or within ranges of the trace, and waits dropped. Rows never move, so masks stay valid along a chain.

A `Replay` has the length of the run, of each step, and the new times of everything. A change gains only until something
else binds: the host, the GPU, a synchronization, a full launch queue or a DataLoader's workers.

The host is one lane. Threads that launch work hand over to each other in ways that no trace records, as Python's main
thread does to autograd's, so their calls keep the order in which they were traced. Each GPU is replayed alone: a
collective keeps its traced length, with whatever it waited for other ranks.
"""
