"""`tensorcode train`: check the settings, then start the run."""

from omegaconf import DictConfig

from .settings import check_training, resolved


def run(config: DictConfig) -> None:
    settings = resolved(config)
    check_training(settings)
    from .train import train

    train(settings)
