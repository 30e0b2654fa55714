from gpuwhy.cli import options
from gpuwhy.cli.output import show


def command(as_json: options.Json = False) -> None:
    """List the GPUs that `--device` knows, with their peaks and limits.

    Example: `gpuwhy devices --json`
    """
    from gpuwhy.api.bundled import devices

    show(devices(), as_json=as_json)
