"""A Markdown table that is printed a row at a time, since a row can take minutes."""


class Table:
    def __init__(self, *headings: str) -> None:
        print()
        self.add(*headings)
        print("|---" * len(headings) + "|")

    def add(self, *cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)
