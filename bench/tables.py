"""Markdown tables, printed a line at a time."""


def say(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    say(*cells)
    print("|" + "---|" * len(cells))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f}"


def mebibytes(count: float) -> str:
    return f"{count / 2**20:,.0f}"
