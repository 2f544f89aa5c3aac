"""Keras layers. They use `keras.ops`, so they work in any model and on any back end."""

from zoo.layers.block import GreedyBlock
from zoo.layers.cloning import clone
from zoo.layers.conv_rbm import ConvRBM
from zoo.layers.dense import DenseBlock
from zoo.layers.ensemble import Ensemble
from zoo.layers.gan import DCGAN
from zoo.layers.head import AuxiliaryHead
from zoo.layers.linear_head import LinearHead
from zoo.layers.normalization import BatchNorm
from zoo.layers.preprocessing import Preprocessing
from zoo.layers.probabilistic_pooling import ProbabilisticMaxPooling
from zoo.layers.rbm import RBM
from zoo.layers.residual import ResidualUnit

__all__ = [
    "DCGAN",
    "RBM",
    "AuxiliaryHead",
    "BatchNorm",
    "ConvRBM",
    "DenseBlock",
    "Ensemble",
    "GreedyBlock",
    "LinearHead",
    "Preprocessing",
    "ProbabilisticMaxPooling",
    "ResidualUnit",
    "clone",
]
