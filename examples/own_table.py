"""The tutorial's table as one script: train on many sites, then predict at two new ones from a few rows of each.

python examples/own_table.py [DIRECTORY [EPISODES]]
"""

import sys
from pathlib import Path

import pandas as pd
from sample_data import write_trials

from dkt_lightning.cli.main import main as dkt  # the `dkt` command, with its arguments as a list

root = Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/examples/own_table")
episodes = int(sys.argv[2]) if len(sys.argv) > 2 else 4000
write_trials(root)

data = ["dataset=table", f"dataset.path={root / 'trials.csv'}", "dataset.task=site", "dataset.target=yield"]
budget = [f"train.episodes={episodes}", "train.validations=5", "test.episodes=200"]
files = [f"--support={root / 'few.csv'}", f"--query={root / 'rest.csv'}", f"--out={root / 'predictions.csv'}"]
if dkt(["train", *data, *budget, "logger=csv", f"hydra.run.dir={root / 'run'}"]):
    sys.exit(1)
if dkt(["predict", str(root / "run"), *files, "--plot"]):
    sys.exit(1)

predictions, rest = pd.read_csv(root / "predictions.csv"), pd.read_csv(root / "rest.csv")
truth = rest["yield"]
errors = (predictions["mean"] - truth).abs().groupby(rest.site).mean()
print(predictions.head().round(2).to_string(index=False))
print(f"Inside the 95% interval: {truth.between(predictions.lower, predictions.upper).mean():.2f}")
print(f"Mean error from south's two rows is {errors.south:.0f}, and from north's eight: {errors.north:.0f}")
