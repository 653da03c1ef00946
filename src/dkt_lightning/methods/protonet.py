"""Prototypical networks (Snell et al., 2017)."""

from jaxtyping import Float
from torch import Tensor, nn

from dkt_lightning.episode import Episode, known
from dkt_lightning.gp.kernels import squared_distance
from dkt_lightning.methods.base import FeatureMethod, FeaturePredictor, SupportMask, SupportTargets
from dkt_lightning.methods.support import among_present, class_means
from dkt_lightning.predictive import Categorical


class ProtoNet(FeatureMethod):
    """p(c | x) = softmax_c(-|F(x) - m_c|^2), with m_c the mean features of class c's examples."""

    kinds = ("classification",)

    def __init__(self, backbone: nn.Module, cross_validated: bool = False) -> None:
        super().__init__(backbone)
        self.cross_validated = cross_validated

    def query_loss(self, episode: Episode) -> Float[Tensor, ""]:
        return super().query_loss(episode.folds(classes=True) if self.cross_validated else episode)

    def adapt_features(
        self, z: Float[Tensor, "B S D"], y: SupportTargets, mask: SupportMask = None
    ) -> FeaturePredictor:
        labels = known(y, mask)
        prototypes = class_means(z, labels)
        return lambda query: Categorical(among_present(-squared_distance(prototypes, query).mT, labels))
