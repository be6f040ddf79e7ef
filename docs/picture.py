"""Draw the README's picture from the sample models. `make docs` runs this."""

from pathlib import Path

from matplotlib.figure import Figure

import mlpalg

DOCS = Path(__file__).parent
disk, eyes, ring, lower = (
    mlpalg.load(DOCS.parent / f"sample_models/{name}.h5") for name in ("disk", "eyes", "ring", "half-plane")
)
PANELS = {
    "disk": disk,
    "eyes": eyes,
    "ring": ring,
    "lower": lower,
    "disk - eyes - (ring & lower)": disk - eyes - (ring & lower),
}

figure = Figure((10, 2.3), dpi=110, layout="constrained")
for ax, (title, network) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
    mlpalg.plot(network, ax=ax, xlim=(-1.2, 1.2), ylim=(-1.2, 1.2))
    ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
    ax.set_title(title, fontsize=10)
    ax.get_legend().remove()
figure.savefig(DOCS / "algebra.png")
