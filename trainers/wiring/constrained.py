"""From the flags of `trainers.constrained` to its method."""

from trainers.methods.constrained import Constrained, DenseNetwork, Network, ResNet
from trainers.methods.supervised import cross_entropy
from trainers.settings import ConstrainedSettings
from trainers.wiring.optimizers import optimization_of


def constrained_method(settings: ConstrainedSettings) -> Constrained:
    """Return the method that these flags describe."""
    residual = settings.network == "resnet"
    network: Network = (
        ResNet(settings.widths, settings.units, settings.batch_norm)
        if residual
        else DenseNetwork(settings.widths, settings.unbalanced)
    )
    loss = cross_entropy(settings.label_smoothing)
    return Constrained(network, loss, optimization_of(settings, residual), settings.seed)
