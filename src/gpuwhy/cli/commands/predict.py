from typing import Annotated

import typer

from gpuwhy.cli import options
from gpuwhy.cli.options import option
from gpuwhy.cli.output import terminal_progress
from gpuwhy.cli.report import Report

_REQUEST = "A request to a language model"


def command(
    kernels: Annotated[
        str,
        typer.Argument(
            metavar="KERNELS",
            help="A kernel table (CSV), a profiler trace, `model.py:function`, or a language model's `config.json` "
            "or `hf:NAME`.",
        ),
    ],
    devices: Annotated[
        list[str] | None,
        typer.Option(
            "--device", metavar="NAME", help="A name from `gpuwhy devices` or a profile file; or several, as `T4,L4`."
        ),
    ] = None,
    price: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PER_HOUR", help="What an hour of a GPU costs, in any currency. May be repeated."),
    ] = None,
    fix: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND[=VALUE]",
            help="Predict the work after a change, such as `autocast` or `larger_batch=4`. May be repeated.",
        ),
    ] = None,
    prompt: Annotated[int | None, option("--prompt", "N", "Tokens in each prompt.", _REQUEST)] = None,
    generate: Annotated[int | None, option("--generate", "N", "Tokens to generate for each.", _REQUEST)] = None,
    batch: Annotated[int, option("--batch", "N", "Sequences that arrive together.", _REQUEST)] = 1,
    dtype: Annotated[
        str | None,
        option("--dtype", "NAME", "`bf16`, `fp16` or `fp8`. BF16 unless the config or the GPU rules it out.", _REQUEST),
    ] = None,
    engine: Annotated[
        str, option("--engine", "KIND", "`serving`, such as vLLM, or `eager` for plain transformers.", _REQUEST)
    ] = "serving",
    timed: options.Timed = None,
    measured_on: options.MeasuredOn = None,
    loops: Annotated[int, typer.Option(metavar="N", help="Run the whole sequence this many times.")] = 1,
    start_clock: Annotated[
        float | None, typer.Option(metavar="MHZ", help="Start from this clock instead of from idle.")
    ] = None,
    power_limit: options.PowerLimit = None,
    lock_clock: Annotated[
        float | None, typer.Option(metavar="MHZ", help="Lock the clock, as `nvidia-smi -lgc` does.")
    ] = None,
    launch_us: options.LaunchUs = None,
    host_trace: Annotated[
        str | None, typer.Option(metavar="TRACE", help="A PyTorch trace of any model, to time your host from.")
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Also show latency and energy under lower power limits.")
    ] = False,
    timeline: Annotated[
        bool, typer.Option("--timeline", help="List the clock and power at every clock update.")
    ] = False,
    as_json: options.Json = False,
    html: options.Html = None,
    force: options.Force = False,
) -> None:
    """Predict the latency, clock, power and energy of kernels or of a language model, on one GPU or several.

    Example: `gpuwhy predict layer.csv --device T4 --loops 24 --sweep`, or
    `gpuwhy predict config.json --prompt 1024 --generate 256 --device L4,H100 --price H100=3.2`
    """
    from gpuwhy.api.predict import predict
    from gpuwhy.profile_file import devices_listed

    device = ",".join(devices) if devices else None
    fix = [kind.strip() for kinds in fix or () for kind in kinds.split(",")]
    price = [one for prices in price or () for one in (prices.split(",") if prices.count("=") > 1 else [prices])]
    report = Report(
        inputs=(kernels, *devices_listed(device or ""), measured_on, host_trace),
        as_json=as_json,
        html=html,
        force=force,
    )
    with terminal_progress():
        prediction = predict(
            kernels,
            device=device,
            prices=options.named_numbers("--price", price, "H100=3.2"),
            prompt=prompt,
            generate=generate,
            batch=batch,
            dtype=dtype,
            engine=engine,
            timed=timed,
            measured_on=measured_on,
            loops=loops,
            start_clock_mhz=start_clock,
            power_limit_w=power_limit,
            lock_clock_mhz=lock_clock,
            launch_us=launch_us,
            host_trace=host_trace,
            sweep=sweep,
            timeline=timeline,
            fixes=dict.fromkeys(kind for kind in fix if "=" not in kind)
            | options.named_numbers("--fix", [kind for kind in fix if "=" in kind], "larger_batch=4"),
        )
    report.deliver(prediction)
