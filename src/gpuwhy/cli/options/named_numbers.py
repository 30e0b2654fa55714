"""Options of the form NAME=NUMBER, which may be given several times."""

from gpuwhy.model.errors import GpuwhyError


def named_numbers(option: str, values: list[str] | None, example: str) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for value in values or ():
        name, _, number = value.rpartition("=")
        if name in numbers:
            raise GpuwhyError(f"{option} names {name} twice. Give it once.")
        try:
            numbers[name] = float(number if name else "")
        except ValueError:
            raise GpuwhyError(f"{option} {value}: give a name and a plain number, as in {option} {example}") from None
    return numbers
