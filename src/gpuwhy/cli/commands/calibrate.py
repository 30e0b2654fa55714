from typing import Annotated

import typer

from gpuwhy.cli import options
from gpuwhy.cli.output import EXIT_INTERRUPTED, show, tell, terminal_progress


def command(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE",
            help="Saved measurements to fit again, or a trace and a recording to find each kernel's clock from.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The profile to write; measuring a GPU writes `gpu-profile.json` by default, with the raw "
            "measurements beside it. With a trace, a kernel table with the clocks.",
        ),
    ] = None,
    gpu: Annotated[
        str | None, typer.Option("--gpu", metavar="INDEX", help="The card to measure: PyTorch's index, or a UUID.")
    ] = None,
    simulate: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="Measure an invented GPU: `windowed`, `immediate`, `feedback`, or one with `coarse` or `stale` clock "
            "readings.",
        ),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With a trace: the profile file or GPU name that gives the governor."),
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Measure how this GPU sets its clock (its governor), and write its profile for `predict`.

    Also says which claims (lemmas) of Le et al., arXiv:2607.08307, hold for it. Takes about three minutes on an idle
    GPU, needs PyTorch, and changes no setting.

    Example: `gpuwhy calibrate -o my-gpu.json`, or with no GPU at hand `gpuwhy calibrate --simulate windowed`
    """
    from gpuwhy.api.calibrate import calibrate

    try:
        with terminal_progress():
            result = calibrate(*inputs or (), output=output, gpu=gpu, simulate=simulate, device=device, overwrite=force)
    except KeyboardInterrupt as stop:
        tell(" ".join(("Stopped.", *getattr(stop, "__notes__", ()))))
        raise typer.Exit(EXIT_INTERRUPTED) from None
    show(result, as_json=as_json)
