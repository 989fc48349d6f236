"""Times kdsl's cases in other people's libraries. No part of kdsl depends on this package."""

import sys
from collections.abc import Callable
from typing import NoReturn


class PeerError(Exception):
    """Something that the user can put right, said in full by the message."""


def run(main: Callable[[], int]) -> NoReturn:
    """Exits with the status that `main` gives, or with 2 and a message for bad input."""
    try:
        sys.exit(main())
    except (PeerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
