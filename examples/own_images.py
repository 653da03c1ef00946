"""The tutorial's images as one script: train on class folders, then tell three new classes apart.

python examples/own_images.py [DIRECTORY [EPISODES]]
"""

import sys
from pathlib import Path

import pandas as pd
from sample_data import write_images

from dkt_lightning.cli.main import main as dkt  # the `dkt` command, with its arguments as a list

root = Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/examples/own_images")
episodes = int(sys.argv[2]) if len(sys.argv) > 2 else 300
write_images(root)

data = ["dataset=folder", f"dataset.path={root / 'images'}", "dataset.image_size=28", "dataset.augment=null"]
budget = [f"train.episodes={episodes}", "train.validations=2", f"val.episodes={episodes}", f"test.episodes={episodes}"]
files = [f"--support={root / 'few'}", f"--query={root / 'new'}", f"--out={root / 'predictions.csv'}"]
if dkt(["train", *data, *budget, "logger=csv", f"hydra.run.dir={root / 'run'}"]):
    sys.exit(1)
if dkt(["predict", str(root / "run"), *files, "--plot"]):
    sys.exit(1)

predictions = pd.read_csv(root / "predictions.csv")
truth = predictions.id.str.split("/").str[0]
print(predictions.head().round(3).to_string(index=False))
print(f"Accuracy on the new classes: {(truth == predictions.label)[truth != 'stranger'].mean():.2f}")
