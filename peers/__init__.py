"""Times kdsl's cases in other people's libraries. No part of kdsl depends on this package."""

import argparse
import sys
from collections.abc import Callable
from typing import NoReturn


class PeerError(Exception):
    """A problem that the user can fix. It is printed without a traceback."""


def positive(word: str) -> int:
    """The type of an option that counts something."""
    if not word.isdecimal() or int(word) == 0:
        raise argparse.ArgumentTypeError(f"{word} is not a positive whole number")
    return int(word)


def run(main: Callable[[], int]) -> NoReturn:
    """Exits with the status that `main` gives, or with 2 and a message for bad input."""
    try:
        sys.exit(main())
    except (PeerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
