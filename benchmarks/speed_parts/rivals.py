"""What one would use instead. Both have a stock Conv-4, run eagerly, and embed each test episode afresh."""

import gpytorch
import torch
from easyfsl.methods import PrototypicalNetworks
from torch import nn

WAY = 5


def stock_conv4(channels):
    network = nn.Sequential()
    for inputs in (channels, 64, 64, 64):
        network.extend([nn.Conv2d(inputs, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)])
    return network.append(nn.Flatten())


class OneClass(gpytorch.models.ExactGP):
    def __init__(self):
        super().__init__(None, None, gpytorch.likelihoods.GaussianLikelihood())
        self.likelihood.noise = 0.1
        self.likelihood.raw_noise.requires_grad_(False)
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.LinearKernel())

    def forward(self, z):
        return gpytorch.distributions.MultivariateNormal(self.mean(z), self.kernel(z))


class UsualGPyTorch(nn.Module):
    """DKT with BNCosSim, as one ExactGP a class."""

    def __init__(self, channels, size):
        super().__init__()
        self.network = stock_conv4(channels).append(nn.BatchNorm1d(64 * (size // 16) ** 2))
        self.gps = nn.ModuleList(OneClass() for _ in range(WAY))

    def condition(self, z):
        signs = 2 * torch.eye(WAY, device=z.device).repeat(1, len(z) // WAY) - 1
        for gp, targets in zip(self.gps, signs, strict=True):
            gp.set_train_data(z, targets, strict=False)

    def loss(self, images):
        self.condition(z := nn.functional.normalize(self.network(images)))
        evidence = [gpytorch.ExactMarginalLogLikelihood(gp.likelihood, gp)(gp(z), gp.train_targets) for gp in self.gps]
        return -sum(evidence) / WAY

    def scores(self, images):
        z = nn.functional.normalize(self.network(images))
        self.condition(z[:WAY])
        return torch.stack([gp(z[WAY:]).mean for gp in self.gps], 1)


class EasyProtoNet(nn.Module):
    """easyfsl's ProtoNet."""

    def __init__(self, channels, size):
        super().__init__()
        self.method = PrototypicalNetworks(stock_conv4(channels))

    def loss(self, images):
        labels = torch.arange(len(images) - WAY, device=images.device) % WAY
        return nn.functional.cross_entropy(self.scores(images), labels)

    def scores(self, images):
        self.method.process_support_set(images[:WAY], torch.arange(WAY, device=images.device))
        return self.method(images[WAY:])
