"""Episodes a second: ours, what one would use instead, and the most that the hardware allows, in one run.

    python benchmarks/speed.py [--sizes 28 84] [--seconds 20] [--device auto] [--no-scaling]

Everything runs Conv-4, on 5 x 17 images in training and on 5-way 1-shot with 15 queries at test. Our training is a
real `dkt train`, timed by its own results.json: sampling, augmentation, validation, checkpoints and W&B included.
On a GPU it is a whole run of 60,000 episodes. On a CPU it is a slice of one, with its share of the validation.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import torch

from dkt_lightning.cli.main import main as dkt
from dkt_lightning.episode import Shots
from dkt_lightning.evaluation.calibration import Answers
from dkt_lightning.evaluation.episodes import Condition, Examiner
from dkt_lightning.evaluation.scores import classification_scores
from dkt_lightning.model_file import load_model
from dkt_lightning.settings import DeviceSettings
from dkt_lightning.training import hardware
from dkt_lightning.training.step import TrainingStep

sys.path.append(str(PARTS := Path(__file__).with_name("speed_parts")))
from noise_images import CHANNELS, noise_images
from rivals import WAY, EasyProtoNet, UsualGPyTorch

FULL_RUN, TEST_EPISODES, VALIDATED_PER_TRAINED = 60_000, 3000, 0.1  # ten validations of 600 episodes
OPERATIONS = {28: 5e9, 84: 47e9}  # of a training episode
SCALES = {  # ways, shots, and images a class
    "5 ways, 1 shot, 3,000 images": (5, 1, 50),
    "Ten times the ways": (50, 1, 50),
    "Ten times the shots": (5, 10, 50),
    "Ten times the images": (5, 1, 500),
}


class Bench:
    def __init__(self, device, seconds, folder):
        self.device, self.seconds, self.folder = device, seconds, Path(folder)
        self.on_gpu = device.type == "cuda"
        self.precision = torch.bfloat16 if self.on_gpu else torch.float32  # as `dkt train` has it

    def now(self):
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def rate(self, step, seconds):
        for _ in range(3):
            step()
        start, steps = self.now(), 0
        while time.perf_counter() - start < seconds:
            step()
            steps += 1
        return steps / (self.now() - start)

    def ceiling(self):
        """Operations a second of a large matrix product, by the faster of PyTorch's and, on a CPU, oneDNN's."""
        size = 8192 if self.on_gpu else 2048
        matrices = [torch.randn(size, size, dtype=self.precision, device=self.device)]
        if not self.on_gpu and torch.backends.mkldnn.is_available():
            matrices.append(matrices[0].to_mkldnn())
        return max(2 * size**3 * self.rate(lambda a=a: torch.nn.functional.linear(a, a), 2) for a in matrices)

    def arguments(self, *overrides):
        run = Path(tempfile.mkdtemp(dir=self.folder))
        common = f"device={'gpu' if self.on_gpu else 'cpu'}", "test.episodes=0", f"hydra.run.dir={run}"
        return run, ["train", "--config-dir", str(PARTS), *common, *overrides]

    def train(self, size, ceiling, *overrides, cost=1.0, full=False):
        """A run in a process of its own: its directory, its episodes a second and its peak memory in GB."""
        episodes = FULL_RUN if full and self.on_gpu else int(self.seconds * ceiling / OPERATIONS[size] / cost)
        episodes = max(10, min(episodes, FULL_RUN))
        validations = max(1, 10 * episodes // FULL_RUN)
        run, arguments = self.arguments(
            *("dataset=noise", f"dataset.image_size={size}", f"train.episodes={episodes}"),
            f"train.validations={validations}",
            f"val.episodes={round(VALIDATED_PER_TRAINED * episodes / validations)}",
            *overrides,
        )
        done = subprocess.run([sys.executable, "-m", "dkt_lightning", *arguments], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        results = json.loads((run / "results.json").read_text())
        memory = results["peak_memory"]["device_bytes" if self.on_gpu else "host_bytes"] / 1e9
        return run, results["train"]["episodes"] / results["train"]["seconds"], memory

    def evaluate(self, run, size, way=WAY, shot=1, sizes=None):
        """From stored bytes to scores with their intervals."""
        tasks = noise_images(size, sizes).splits["test"]().to(self.device)
        method, start = load_model(run).method.to(self.device), self.now()
        condition = Condition("test", tasks, Shots(way, shot, 15), TEST_EPISODES, 0, self.device)
        classification_scores(Answers.of(Examiner(method, condition)()), 1.0).summary()
        return TEST_EPISODES / (self.now() - start)

    def rival(self, kind, size):
        """Its images are ready on the device, so it pays for no loading or augmentation."""
        model = kind(CHANNELS[size], size).to(self.device)
        images = torch.randn(WAY * 17, CHANNELS[size], size, size, device=self.device)
        optimizer = torch.optim.Adam(model.parameters())

        def train():
            optimizer.zero_grad()
            model.loss(images).backward()
            optimizer.step()

        training = self.rate(train, self.seconds / 2)
        with torch.no_grad():
            return training, self.rate(lambda: model.eval().scores(images[: WAY * 16]).argmax(1).cpu(), 3)

    def overhead(self):
        """Seconds a step that Lightning, logging and checkpoints take: a full run whose steps do nothing."""
        run, arguments = self.arguments("dataset=noise", f"train.episodes={FULL_RUN}", "val.episodes=1")
        idle = {"__call__": lambda step: None, "read_loss": lambda step: 0.0}
        log = (self.folder / "idle.log").open("w", encoding="utf-8")
        with log, mock.patch.multiple(TrainingStep, **idle), redirect_stdout(log), redirect_stderr(log):
            dkt([*arguments, "device.capture=false"])
        return json.loads((run / "results.json").read_text())["train"]["seconds"] / FULL_RUN


def table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
    for name, values in rows.items():
        cells = [
            value if isinstance(value, str) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values
        ]
        print(f"| {' | '.join([name, *cells])} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", choices=list(OPERATIONS), default=list(OPERATIONS))
    parser.add_argument("--seconds", type=float, default=20, help="a slice's length, were it at the ceiling")
    parser.add_argument("--device", choices=["auto", "cpu", "gpu"], default="auto")
    parser.add_argument("--no-scaling", action="store_true", help="leave out the second table")
    arguments = parser.parse_args()
    sizes, settings = arguments.sizes, DeviceSettings(arguments.device)
    hardware.tune_process(settings)  # for the rivals too
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(hardware.choose_device(settings), arguments.seconds, folder)
        ceiling = bench.ceiling()
        print(f"{hardware.describe(bench.device)}, torch {torch.__version__}")
        print(f"Matrix products in {bench.precision}: {ceiling / 1e9:,.0f} GFLOP/s", flush=True)

        # The runs come first: a process that is started later would count this one's peak memory as its own.
        ours = {size: bench.train(size, ceiling, full=True) for size in sizes}
        protonet = {size: bench.train(size, ceiling, "method=protonet") for size in sizes}
        scaled = {}
        for name, (way, shot, count) in () if arguments.no_scaling else SCALES.items():
            shots = f"shots.way={way}", f"shots.shot={shot}", f"dataset.sizes=[60,{count}]"
            scaled[name] = bench.train(28, ceiling, *shots, cost=3 * way * (shot + 16) / 85)

        def own(runs):
            return [rate for size in sizes for rate in (runs[size][1], bench.evaluate(runs[size][0], size))]

        def training_only(values):
            return [cell for value in values for cell in (value, "")]

        usual = [rate for size in sizes for rate in bench.rival(UsualGPyTorch, size)]
        limits, rates, overhead = [ceiling / OPERATIONS[size] for size in sizes], own(ours), bench.overhead()
        rows = {
            "**Our DKT**": rates,
            "DKT in usual GPyTorch": usual,
            "Our ProtoNet": own(protonet),
            "easyfsl's ProtoNet": [rate for size in sizes for rate in bench.rival(EasyProtoNet, size)],
            "The ceiling": training_only(limits),
            "Our DKT over usual GPyTorch": [f"{a / b:.1f}x" for a, b in zip(rates, usual, strict=True)],
            "Our DKT over the ceiling": training_only(f"{a / b:.0%}" for a, b in zip(rates[::2], limits, strict=True)),
            "Lightning and logging, of a step": training_only(f"{overhead * rate:.2%}" for rate in rates[::2]),
            "Our peak memory, GB": training_only(ours[size][2] for size in sizes),
        }
        table(["Episodes a second", *(f"{stage}, {size} px" for size in sizes for stage in ("Training", "Test"))], rows)
        for name, (run, rate, memory) in scaled.items():
            way, shot, count = SCALES[name]
            scaled[name] = 1000 / rate, 1000 / bench.evaluate(run, 28, way, shot, [60, count]), memory
        if scaled:
            table(["Our DKT at 28 px", "Training, ms an episode", "Test, ms an episode", "Peak memory, GB"], scaled)


if __name__ == "__main__":
    main()
