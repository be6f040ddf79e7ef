"""Print the table of a shape: python shapes.py disk > disk.csv"""

import math
import random
import sys


def disk(x: float, y: float) -> bool:
    return math.hypot(x, y) < 1


def ring(x: float, y: float) -> bool:
    return 0.5 < math.hypot(x, y) < 0.7


def eyes(x: float, y: float) -> bool:
    return math.hypot(abs(x) - 0.35, y - 0.35) < 0.13


def half_plane(x: float, y: float) -> bool:
    return y < -0.15


def face(x: float, y: float) -> bool:
    return disk(x, y) and not eyes(x, y) and not (ring(x, y) and half_plane(x, y))


# A characteristic net learns from members alone. The other tables cover the square, with a label.
MEMBERS = {"disk": (disk, 6000), "ring": (ring, 1500), "eyes": (eyes, 300)}
LABELLED = {"half-plane": (half_plane, 1000), "face": (face, 2000)}


def main(name: str) -> None:
    holds, rows = (MEMBERS | LABELLED)[name]
    rng = random.Random(name)
    print("x,y" if name in MEMBERS else "x,y,label")
    while rows:
        x, y = (round(rng.uniform(-1.2, 1.2), 3) for _ in range(2))
        if name in LABELLED or holds(x, y):
            print(f"{x},{y}" if name in MEMBERS else f"{x},{y},{int(holds(x, y))}")
            rows -= 1


if __name__ == "__main__":
    main(sys.argv[1])
