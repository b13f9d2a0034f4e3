"""Output for people. What comes from a cluster is shown as text, never as markup or escapes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from grove_backends.api.problems import plain as plain

_UNWRAPPED = 100_000

Show = Callable[[RenderableType], None]


def line(*parts: str | tuple[str, str]) -> Text:
    """Each part is text, or text and its style."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((plain(text), style) for text, style in pairs))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def open_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    return console


@contextmanager
def updating(console: Console) -> Iterator[Show]:
    """Redraws in place on a terminal. Elsewhere it prints each picture that differs."""
    if console.is_interactive:
        with Live(console=console, auto_refresh=False) as live:
            yield lambda picture: live.update(picture, refresh=True)
        return
    last = ""

    def show(picture: RenderableType) -> None:
        nonlocal last
        with console.capture() as capture:
            console.print(picture)
        if capture.get() != last:
            gap = "\n" if last.count("\n") > 1 else ""
            last = capture.get()
            print(gap + last, end="", file=console.file, flush=True)

    yield show
