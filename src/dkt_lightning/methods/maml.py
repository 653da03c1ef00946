"""Model-agnostic meta-learning (Finn et al., 2017)."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from dkt_lightning.backbones.first_block import run_layer_by_layer
from dkt_lightning.episode import Episode, Inputs, TaskSpec, known, map_inputs
from dkt_lightning.errors import require_positive
from dkt_lightning.methods.base import Method, SupportMask, SupportTargets, prediction_loss
from dkt_lightning.methods.descent import Weights, copies, gradients, run_each, trainable
from dkt_lightning.methods.support import among_present, feature_width, seen_points
from dkt_lightning.methods.support_statistics import SupportStatistics, has_batch_norm
from dkt_lightning.predictive import Categorical, Predictive, Predictor


class MAML(Method):
    """w <- w - lr grad L(w; support), `steps` times, from a start that is trained on the queries' loss.

    `first_order` treats the inner gradients as constants. A classifier's head starts each task at zero,
    so that it serves any number of classes, in any order.
    """

    adapts_by_descent = True

    def __init__(
        self, spec: TaskSpec, backbone: nn.Module, steps: int = 5, lr: float = 0.01, first_order: bool = False
    ) -> None:
        require_positive("method", steps=steps, lr=lr)
        super().__init__(backbone)
        run_layer_by_layer(backbone)  # so that batch norm can be given the support's statistics
        self.steps, self.lr, self.first_order = steps, lr, first_order
        self.classifies = spec.kind == "classification"
        self.head = nn.Linear(feature_width(backbone), 1 if self.classifies else spec.outputs)
        if self.classifies:  # one row for every class, which the softmax would give no gradient
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter).requires_grad_(False)
        self.adapted = trainable(self)

    def forward(self, x: Inputs, support: Bool[Tensor, " S"]) -> Float[Tensor, "N C"]:
        """One task's outputs, with batch norm on the statistics of those first S points marked `support`."""
        with SupportStatistics(support):
            return self.head(self.backbone(x))

    def adapt(self, x: Inputs, y: SupportTargets, mask: SupportMask = None) -> Predictor:
        episodes, points, outputs = y.shape
        seen, labels = seen_points(y, mask)[..., 0], known(y, mask)

        def predictive(values: Tensor) -> Predictive:
            return Categorical(among_present(values, labels)) if self.classifies else Predictive(values)

        def support_loss(weights: Weights) -> Tensor:
            return prediction_loss(predictive(run_each(self, weights, x, seen)), y, mask)

        weights = copies(self, self.adapted, episodes)
        if self.classifies:
            weights["head.weight"] = y.new_zeros(episodes, outputs, self.head.in_features, requires_grad=True)
            weights["head.bias"] = y.new_zeros(episodes, outputs, requires_grad=True)
        second_order = self.training and torch.is_grad_enabled() and not self.first_order
        for _ in range(self.steps):
            gradient = gradients(support_loss, weights, differentiable=second_order)
            weights = {name: weight.sub(gradient[name], alpha=self.lr) for name, weight in weights.items()}

        def predict(query_x: Inputs) -> Predictive:
            if not has_batch_norm(self.backbone):
                return predictive(run_each(self, weights, query_x, seen))
            both = map_inputs(lambda *parts: torch.cat(parts, 1), x, query_x)
            return predictive(run_each(self, weights, both, seen)[:, points:])

        return predict

    def loss(self, batch: Episode) -> Float[Tensor, ""]:
        predict = self.adapt(batch.support_x, batch.support_y, batch.support_mask)
        return prediction_loss(predict(batch.query_x), batch.query_y, batch.query_mask).mean()
