"""How well networks decide, and how far they agree."""
