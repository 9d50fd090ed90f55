"""Markdown tables, printed a row at a time so that a long run shows its progress."""


class Table:
    def __init__(self) -> None:
        self._started = False

    def row(self, cells: dict[str, object]) -> None:
        if not self._started:
            print(f"\n| {' | '.join(cells)} |\n|{' --- |' * len(cells)}")
            self._started = True
        shown = (f"{x:.3g}" if isinstance(x, float) else str(x) for x in cells.values())
        print(f"| {' | '.join(shown)} |", flush=True)
