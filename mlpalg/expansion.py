"""The limit on decompressed data, for models, workbooks and specifications alike."""


def compute_expansion_limit(stored_size: int) -> int:
    """Return the maximum number of bytes that `stored_size` bytes may expand to. Trained weights barely compress."""
    return 100 * stored_size + (1 << 26) if stored_size else 0
