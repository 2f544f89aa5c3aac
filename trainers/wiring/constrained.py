"""From the flags of `trainers.constrained` to its method."""

from trainers.methods.constrained import Constrained, DenseNetwork, Network, ResNet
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
    optimization = optimization_of(settings, residual)
    return Constrained(network, settings.label_smoothing, optimization, settings.seed)
