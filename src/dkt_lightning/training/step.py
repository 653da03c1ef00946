"""One step of training, from sampling to the update, that never waits for the host."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dkt_lightning.errors import NonFiniteError
from dkt_lightning.methods.base import Method
from dkt_lightning.settings import TrainSettings
from dkt_lightning.training.diagnosis import UNREPEATED, diagnose
from dkt_lightning.training.ranks import Flat, Ranks


def make_optimizer(method: Method, settings: TrainSettings) -> torch.optim.Optimizer:
    groups = []
    for group in method.parameter_groups(settings.lr, settings.gp_lr, settings.weight_decay):
        if parameters := [parameter for parameter in group["params"] if parameter.requires_grad]:
            groups.append(group | {"params": parameters, "peak_lr": group["lr"]})
    return torch.optim.AdamW(groups, fused=True)


class TrainingStep:
    """The step number, learning rates, summed loss and failure flag all live on the device.

    A step that is not finite changes no weight, and nor does any after it. The cause can then be found when
    the host next looks.

    Several ranks average the loss, every gradient and batch norm's running statistics between `backward` and
    `update`. From there on they compute with the same bits, so they keep equal weights and fail together.
    """

    def __init__(
        self,
        method: Method,
        optimizer: Any,
        batch_at: Callable[[Tensor], Any],
        settings: TrainSettings,
        steps: range,
        ranks: Ranks | None = None,
    ) -> None:
        self.ranks = ranks or Ranks()
        self.method, self.optimizer, self.batch_at = method, optimizer, batch_at
        self.settings, self.total = settings, steps.stop
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        # Adam's, and those that `after_update` moves.
        self.trained = [parameter for parameter in method.parameters() if parameter.requires_grad]
        device = self.parameters[0].device
        self.number = torch.tensor(steps.start, device=device)  # it stops at a step that fails
        self.last_read = steps.start
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=device)
        self.share = torch.ones((), device=device)  # of the peak learning rates
        self.failed = optimizer.found_inf = torch.zeros((), device=device)  # fused Adam skips while this is 1
        for group in optimizer.param_groups:
            group["lr"] = torch.tensor(group["peak_lr"], dtype=torch.float32, device=device)
            group["capturable"] = device.type == "cuda"

    def __call__(self) -> None:
        self.backward()
        if self.ranks.size > 1:
            self.exchange()
        self.update()

    def backward(self) -> None:
        for parameter in self.trained:  # a capture that fails leaves gradients that were never computed
            parameter.grad = None
        self.batch = self.batch_at(self.number)
        loss = self.method.loss(self.batch)
        loss.backward()
        self.loss = loss.detach()
        if self.ranks.size > 1:
            gradients = [parameter.grad for parameter in self.trained if parameter.grad is not None]
            self.shared = Flat([self.loss, *gradients, *_running_statistics(self.method)])
            torch._foreach_div_(self.shared.vectors, self.ranks.size)

    def exchange(self) -> None:
        self.ranks.add_up(self.shared.vectors)

    def update(self) -> None:
        if self.ranks.size > 1:
            self.shared.write_back()
        with torch.no_grad():
            gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
            norm = torch.stack(torch._foreach_norm(gradients)).norm()
            self.failed.masked_fill_((self.loss + norm) * 0 != 0, 1.0)  # NaN for NaN and for infinity
            if self.settings.clip is not None:
                torch._foreach_mul_(gradients, (self.settings.clip / norm).clamp_max(1))
            if self.settings.schedule == "cosine":
                self.share = 0.5 + 0.5 * (self.number * (math.pi / self.total)).cos()
                for group in self.optimizer.param_groups:
                    torch.mul(self.share, group["peak_lr"], out=group["lr"])
            self.optimizer.step()
            self.method.after_update(self.batch, self.share, self.failed == 0)
            self.loss_sum += self.loss
            self.number += self.failed == 0

    def align(self) -> None:
        """Take from rank 0 whatever a rank may have changed by itself: buffers, and weights that are not Adam's."""
        adams = set(self.parameters)
        others = [each for each in self.trained if each not in adams]
        self.ranks.copy_first([*others, *self.method.buffers()])

    def require_finite(self) -> None:
        """This waits for the device."""
        if self.failed:
            causes = self.ranks.gather(diagnose(self.method, self.batch_at(self.number)))
            cause = next((cause for cause in causes if cause != UNREPEATED), UNREPEATED)
            raise NonFiniteError(f"Training stopped at step {int(self.number) + 1}: {cause}")

    def read_loss(self) -> float:
        """The mean loss since the last reading. This waits for the device."""
        self.require_finite()
        number = int(self.number)
        loss = float(self.loss_sum) / (number - self.last_read)
        self.loss_sum.zero_()
        self.last_read = number
        return loss


def _running_statistics(method: Method) -> list[Tensor]:
    buffers = (each for layer in method.modules() if layer.training for each in layer.named_buffers(recurse=False))
    return [buffer for name, buffer in buffers if name in ("running_mean", "running_var")]
