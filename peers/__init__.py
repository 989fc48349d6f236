"""Times kdsl's cases in other people's libraries. No part of kdsl depends on this package."""


class PeerError(Exception):
    """Something that the user can put right, said in full by the message."""
