"""What the command lines of the benchmarks and the examples share."""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)
