"""Write the small, made-up files that the manual's commands name.

python examples/sample_data.py [DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw


def write_images(root):
    """Each class is a scribble, drawn with an unsteady hand. `few` has no example of the stranger in `new`."""
    random = np.random.default_rng(0)

    def draw(corners, folder, count):
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image = Image.new("L", (64, 64), "white")
            ImageDraw.Draw(image).line((corners + random.normal(0, 3, corners.shape)).ravel().tolist(), "black", 4)
            image.save(folder / f"{number}.png")

    for number in range(40):
        draw(random.uniform(8, 56, (5, 2)), root / "images" / f"scribble_{number}", 10)
    for name in ("ant", "bee", "cricket", "stranger"):
        corners = random.uniform(8, 56, (5, 2))
        draw(corners, root / "new" / name, 8)
        if name != "stranger":
            draw(corners, root / "few" / name, 4)


def write_trials(root):
    """A crop's yield, which answers to rain and soil differently at every site."""
    random = np.random.default_rng(0)

    def site(name, rows=40):
        rain, soil = random.uniform(200, 900, rows), random.choice(["clay", "loam", "sand"], rows)
        base, thirst, loam = random.normal([5000, 1500, 400], [800, 500, 200])
        crop = base + thirst * np.sin(rain / 300) + loam * (soil == "loam") + random.normal(0, 60, rows)
        return pd.DataFrame({"site": name, "rain": rain.round(), "soil": soil, "yield": crop.round()})

    root.mkdir(parents=True, exist_ok=True)
    trials = pd.concat(site(f"site {number}") for number in range(40))
    trials.to_csv(root / "trials.csv", index=False)
    sheet = trials.assign(height=random.normal(trials["yield"] / 60, 2).round()).rename(columns={"site": "site #"})
    sheet.head(400).to_excel(root / "trials.xlsx", index=False)

    north, south = site("north"), site("south")
    pd.concat([north[:8], south[:2]]).to_csv(root / "few.csv", index=False)
    pd.concat([north[8:], south[2:]]).to_csv(root / "rest.csv", index=False)


def write_visits(root):
    """Daily counts at twelve clinics: six weeks of them, and then a seventh."""
    random = np.random.default_rng(0)
    clinic, day = np.repeat(np.arange(12), 49), np.tile(np.arange(49), 12)
    rate = np.exp(random.normal(1.5, 0.5, 12)[clinic] + 0.6 * np.cos(day % 7 * np.pi / 6))
    visits = pd.DataFrame(
        {"clinic": [f"clinic {n}" for n in clinic], "weekday": day % 7, "visits": random.poisson(rate)}
    )
    visits[day < 42].to_csv(root / "visits.csv", index=False)
    visits[day >= 42].to_csv(root / "next_week.csv", index=False)


if __name__ == "__main__":
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/sample")
    for write in (write_images, write_trials, write_visits):
        write(directory)
    print(f"Wrote into {directory}: {', '.join(sorted(path.name for path in directory.iterdir()))}")
