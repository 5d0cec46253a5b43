"""The training rows that the trees are refitted on."""

from dataclasses import dataclass, field

from ..core.rows import Layout, Rows
from ..core.snapshot import stored
from ..core.window import Page, Window, row_bytes

PAGE_ROWS = 512
_MIN_PAGES = 8


@stored("History")
@dataclass(eq=False)
class History:
    """The latest labelled rows. All but the newest lie in pages, which a checkpoint writes only once."""

    size: int
    max_bytes: int
    newest: Window = field(init=False)
    pages: list[Page] = field(default_factory=list)  # the oldest first
    paged_rows: int = 0
    paged_bytes: int = 0

    def __post_init__(self) -> None:
        self.newest = Window(PAGE_ROWS, self.max_bytes // _MIN_PAGES)

    def __len__(self) -> int:
        return self.paged_rows + len(self.newest)

    @property
    def nbytes(self) -> int:
        return self.paged_bytes + self.newest.ring.nbytes

    def reserve(self) -> int:
        """Make room in `newest`, and return how many rows can be pushed before this must be called again."""
        self.newest.grow()
        if len(self.newest) == len(self.newest.ring.labels):
            self._close_page()
        return len(self.newest.ring.labels) - len(self.newest)

    def resize(self, layout: Layout) -> None:
        if layout.columns != self.newest.layout.columns and len(self.newest) >= self.newest.capacity(layout):
            self._close_page()
        self.newest.resize(layout)

    def latest(self, most: int) -> Rows:
        """A copy of the newest rows, in today's layout. If rows have widened, only as many as fit the budget."""
        layout, held = self.newest.layout, len(self.newest)
        most = min(most, self.max_bytes // row_bytes(layout))
        parts, wanted = [Rows._make(column[:held] for column in self.newest.ring).last(most)], most - held
        for page in reversed(self.pages):
            if wanted <= 0:
                break
            rows = page.rows.last(wanted)
            narrow = rows.columns != layout.columns
            parts.append(rows.resized(len(rows.labels), layout) if narrow else rows)
            wanted -= len(rows.labels)
        return Rows.concatenate(reversed(parts))

    def _close_page(self) -> None:
        self.pages.append(page := Page(self.newest.latest(PAGE_ROWS)))
        self.newest.clear()
        self.paged_rows += len(page.rows.labels)
        self.paged_bytes += page.rows.nbytes
        while (
            self.paged_rows - len(self.pages[0].rows.labels) >= self.size
            or self.paged_bytes > self.max_bytes - self.newest.max_bytes
        ):
            oldest = self.pages.pop(0).rows
            self.paged_rows -= len(oldest.labels)
            self.paged_bytes -= oldest.nbytes

    def is_valid(self) -> bool:
        has_room = self.max_bytes >= self.newest.max_bytes and self.size > 0
        return has_room and all(page.rows.fit_in(self.newest.layout) for page in self.pages)
