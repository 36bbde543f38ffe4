"""Notes and errors, which go to standard error."""

import sys


def note(text: str) -> None:
    print(f"tf-octet: {one_line(text)}", file=sys.stderr)


def one_line(text: str) -> str:
    """Keeps names from files and models from breaking lines or steering the terminal."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
