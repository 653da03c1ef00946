"""`dkt evaluate`: test a saved model on any dataset or shot setting."""

from dkt_lightning.cli.job import Job
from dkt_lightning.cli.launch import launch, split_arguments
from dkt_lightning.cli.overrides import key_of
from dkt_lightning.errors import UserError
from dkt_lightning.options import Config

FIXED = ("method", "backbone", "kernel", "likelihood", "inference", "objective", "train", "init_from", "resume")


def main(argv: list[str]) -> None:
    flags, overrides = split_arguments(argv)
    keys = [key_of(override) for override in overrides]
    if fixed := [key for key in keys if key.split(".")[0] in FIXED]:
        raise UserError(f"A saved model fixes '{fixed[0]}'. To change it, train again with `dkt train`.")
    if {"--cfg", "-c"} & set(flags):
        raise UserError("An evaluation's config depends on its model. Run it, and read config.yaml in its directory.")
    if not {"dataset", "experiment"} & set(keys):  # the dataset is the model's own, whose keys Hydra has not seen
        overrides = [f"++{item}" if item.startswith("dataset.") else item for item in overrides]
    launch("evaluate", flags, overrides, _evaluate)


def _evaluate(job: Job) -> Config:
    if not job.config["model"]:
        raise UserError("Say which model to test: dkt evaluate model=RUN, where RUN is a run's directory.")
    if not job.config["test"]["episodes"]:
        raise UserError("test.episodes=0 leaves nothing to evaluate. Set it to 1 or more.")
    from dkt_lightning import run
    from dkt_lightning.model_file import load_model, require_trust

    model = load_model(job.config["model"], job.trust_code)
    defaults = dict(model.trained_with)
    own = defaults.get("dataset", {}).get("name") == job.config["dataset"]["name"]
    if "experiment" in job.overridden or ("dataset" in job.overridden and not own):
        defaults = {key: value for key, value in defaults.items() if key in ("seed", "train")}
    elif "dataset" not in defaults:
        raise UserError(f"{job.config['model']} names no dataset of its own. Add one, such as dataset=mini_imagenet.")
    require_trust(defaults, job.config["model"], job.trust_code)
    if "test" in defaults and not defaults["test"]["episodes"]:
        del defaults["test"]
    return run.evaluate(model, _over(defaults, job), job.directory)


def _over(defaults: Config, job: Job) -> Config:
    """The job's config, with the model's own settings wherever the command line gave none."""
    config = job.config | defaults
    for key in job.overridden:
        group, _, inner = ("shots.shot" if key == "shots" else key).partition(".")
        if group in defaults and inner:
            name = inner.split(".")[0]
            config[group] = config[group] | {name: job.config[group][name]}
    return config | {"shots": config["shots"] | {"name": f"{config['shots']['shot']}shot"}}
