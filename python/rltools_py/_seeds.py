"""Seeds. Each use of one has its own stream, so components may share a seed."""

import hashlib
import secrets

from rltools_py import _checks


def resolve(call: str, seed: object) -> int:
    """The user's seed, or one from the OS for None."""
    return secrets.randbits(128) if seed is None else _checks.size(call, "seed", seed, 0, 2**128 - 1)


def derive(seed: int, use: str) -> int:
    """64 bits that depend on the seed and on what they are for."""
    return int.from_bytes(hashlib.sha256(f"{use} {seed}".encode()).digest()[:8], "little")
