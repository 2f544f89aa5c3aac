"""Convex sets of weights, each with its norm and its linear minimisation oracle."""

from zoo.constraints.base import Ball, ConstraintSet
from zoo.constraints.entrywise import FrobeniusBall, GroupBall, KSparseBall, L1Ball, LInfBall
from zoo.constraints.grid_variation import GridTVBall
from zoo.constraints.network_variation import NetworkTVBall
from zoo.constraints.singular import NuclearBall, SpectralBall

__all__ = [
    "Ball",
    "ConstraintSet",
    "FrobeniusBall",
    "GridTVBall",
    "GroupBall",
    "KSparseBall",
    "L1Ball",
    "LInfBall",
    "NetworkTVBall",
    "NuclearBall",
    "SpectralBall",
]
