"""The flags of `trainers.greedy`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal

from export.cli.settings import FlagError, flag
from trainers.data.options import DataSpec
from trainers.per_layer import at_layer
from trainers.settings.common import MAX_LAYERS, MAX_WIDTH, LayerwiseSettings
from trainers.settings.optimizer import PATH_OPTIMIZERS, Optimizer

Downsampling = Literal["none", "invertible", "max", "average", "stride", "max_after"]
Head = Literal["next", "conv", "vgg_conv", "vgg_dense", "mlp", "mlp_sr", "none"]

# These flags' defaults for our own blocks, and for a --network.
_DEFAULTS = {"optimizer": ("orthogonal", "adam"), "schedule": ("sequential", "decoupled")}
_DEFAULT_PARTS = 4
# A --network starts from no layer that has learned before it, and so needs more steps.
_NETWORK_LENGTH = (100_000, 10, 100)
_NETWORK_OPTIMIZERS = ("adam", "sgd", "orthogonal")
# The flags that describe our own blocks, or that change how many layers a stack has.
_NOT_FOR_A_NETWORK = (
    *("widths", "downsample", "head", "k", "head_widths", "batch_norm", "batch_norm_scale"),
    *("bias", "initialization", "prune", "prune_at", "base", "base_layers", "max_layers"),
    "patience",
)
# Without layers to train, these have nothing to describe. The base's are tuned by LAMB.
_NEEDS_NEW_LAYERS = (
    *(name for name in _NOT_FOR_A_NETWORK if name not in ("base", "base_layers", "max_layers")),
    *("label_smoothing", "head_optimizer", "step_rule", "momentum", "validation_fraction"),
)
_TUNING_LENGTH, _TUNING_RATE = (5_000, 2, 8), 0.001


@dataclasses.dataclass(frozen=True, kw_only=True)
class GreedySettings(LayerwiseSettings):
    """The network. A list has one value per layer, and its last value repeats."""

    trainer: ClassVar = "trainers.greedy"

    network: str | None = flag(
        None,
        "Train the picture classifier in this .keras file, in place of our blocks. Each of its "
        "parts becomes one layer.",
        path=True,
    )
    parts: int | None = flag(
        None,
        "How many parts the --network or a pretrained --base is cut into; by default "
        f"{_DEFAULT_PARTS}, or as many as a smaller one allows.",
        minimum=1,
        maximum=MAX_LAYERS,
    )
    pixel_range: tuple[int, ...] | None = flag(
        None,
        "The values that the --network or a Keras --base is given for black and white, such as "
        "-1,1. By default those that its own scaling expects. If it has none, a network's pictures "
        "are standardised, and a base gets the range that does best on training pictures.",
    )
    max_layers: int | None = flag(
        None,
        "Stop after training this many layers. Run again with more, and the stack grows. With 0, "
        "each layer of the --base gets a linear head instead.",
        minimum=0,
        maximum=MAX_LAYERS,
        affects_weights=False,
    )
    tune: Literal["auto", "always", "never"] = flag(
        "auto",
        "With --max_layers=0, whether to try training the base's top layers, which takes several "
        "times as long. The result is kept only if it does better on held-out pictures. auto tries "
        "it where the pictures seem unlike the base's own, and are enough to show a gain.",
        affects_weights=False,
    )
    tune_layers: int = flag(2, "How many of the base's layers that trains.", minimum=1)
    optimizer: Optimizer | None = flag(  # type: ignore[assignment]
        None,
        LayerwiseSettings.flags()["optimizer"].about.help
        + " By default orthogonal, or adam for a --network.",
    )
    downsample: tuple[Downsampling, ...] = flag(
        ("max_after", "max_after", "none", "max_after"),
        "How each block halves its maps. Blocks past the end of this list do not.",
        per_layer=True,
    )
    head: tuple[Head, ...] = flag(
        ("next",),
        "Each layer's head. A next head is made of the blocks to come, which start from what it "
        "learned. A layer with none trains together with the one above.",
        per_layer=True,
    )
    k: int = flag(3, "Convolutions trained at once: the block and k - 1.", minimum=1, maximum=16)
    head_widths: tuple[int, ...] | None = flag(
        None,
        "The width of each head's hidden layers; by default a multiple of its block's.",
        minimum=1,
        maximum=MAX_WIDTH,
        per_layer=True,
    )
    batch_norm: bool = flag(True, "Normalise each convolution's output.")
    batch_norm_scale: bool = flag(False, "Let that batch norm learn a scale.")
    bias: tuple[bool, ...] | None = flag(
        None, "Whether each block has a bias; by default, without batch norm.", per_layer=True
    )
    initialization: Literal["identity", "uniform", "he"] = flag(
        "identity", "identity starts a block as a copy of its input; uniform is PyTorch's default."
    )
    label_smoothing: float = flag(0.2, "The probability spread evenly.", minimum=0, maximum=0.9)
    schedule: Literal["sequential", "decoupled", "progressive", "end_to_end"] | None = flag(
        None,
        "Train and freeze one layer after another; train all at once, with no gradient between "
        "them; backpropagate from the last head, and freeze the layers one by one from the bottom; "
        "or backpropagate to the end. By default sequential, or decoupled for a --network.",
    )
    head_optimizer: Literal["orthogonal", "sgd", "adam"] | None = flag(
        None, "Train the heads with this, at its defaults, and only the blocks with --optimizer."
    )
    prune: tuple[float, ...] = flag(
        (0.0,),
        "The share of each block's filters to remove, weakest first, before it is frozen.",
        minimum=0,
        maximum=0.99,
        per_layer=True,
    )
    prune_at: float = flag(
        0.6,
        "When to prune, as a fraction of the layer's training steps. The rest adapt to the loss.",
        minimum=0,
        maximum=1,
    )
    exit_tolerance: float = flag(
        0.005,
        "The accuracy that answering early may lose.",
        minimum=0,
        maximum=1,
        affects_weights=False,
    )

    def __post_init__(self) -> None:
        self._settle_network()
        super().__post_init__()
        if self.max_layers == 0 and not self.base:
            raise FlagError("--max_layers=0 trains no layer, and so needs a --base. Give one.")
        if at_layer(self.head, max(self.depth - 1, 0)) == "none":
            raise FlagError(f"--head gives the last layer, {self.depth}, none. Give it one.")
        if any(self.prune) and "none" in self.head:
            raise FlagError("--prune needs a head on every layer. Take none out of --head.")
        if any(self.prune) and self.schedule != "sequential":
            raise FlagError("--prune needs layers that finish in turn: --schedule=sequential.")
        if self.batch_norm:
            self.check_suits_batch_norm()
        if self.placement == "layers" and self.schedule != "decoupled":
            raise FlagError("--placement=layers needs --schedule=decoupled. Add it.")
        if self.patience and self.schedule != "sequential":
            raise FlagError("--patience needs layers that finish in turn: --schedule=sequential.")
        if self.patience and not self.validation_fraction:
            raise FlagError("--patience needs validation pictures. Raise --validation_fraction.")
        if self.schedule == "progressive":
            self._check_progressive()

    def _check_progressive(self) -> None:
        if self.network:
            raise FlagError(
                "--schedule=progressive is for our own blocks. Choose another for a --network, or "
                "train it with zoo.Layerwise."
            )
        if self.optimizer in PATH_OPTIMIZERS or "network_tv" in (self.constraint or ()):
            raise FlagError(
                "--schedule=progressive freezes layers one by one, and that bound spans several. "
                "Choose another schedule."
            )
        if list(epochs := self.epochs or ()) != sorted(epochs):
            raise FlagError(
                "--schedule=progressive freezes layers from the bottom, so no layer's --epochs can "
                "be fewer than those beneath. Give one number, or a rising list."
            )

    def _settle_network(self) -> None:
        """Fill in the defaults that `--network` decides, and refuse what does not go with it."""
        flags = self.flags()
        given = {name: each.value(getattr(self, name)) for name, each in flags.items()}
        network, extremes = given["network"], given["pixel_range"]
        for name, defaults in _DEFAULTS.items():
            object.__setattr__(self, name, given[name] or defaults[bool(network)])
        for name in (
            _NOT_FOR_A_NETWORK if network else () if given["base"] else ("parts", "pixel_range")
        ):
            if given[name] != flags[name].default:
                cause = "with --network" if network else "without --network or --base"
                raise FlagError(f"--{name} has no meaning {cause}. Drop --{name}.")
        if extremes and (len(extremes) != 2 or extremes[0] >= extremes[1]):
            raise FlagError("--pixel_range is no range. Give black and white, such as -1,1.")
        if not network:
            return
        if self.optimizer not in _NETWORK_OPTIMIZERS:
            raise FlagError(
                f"--optimizer={self.optimizer} cannot bound a --network here. Choose one of "
                f"{', '.join(_NETWORK_OPTIMIZERS)}, or train it with zoo.Layerwise."
            )
        if given["experiment"] == flags["experiment"].default:
            object.__setattr__(self, "experiment", Path(network).stem)

    @property
    def depth(self) -> int:
        """The number of layers to train. Until a network's `parts` are known, it is the most."""
        return (self.parts or _DEFAULT_PARTS) if self.network else super().depth

    def described_layers(self) -> int:
        return self.depth if self.network else super().described_layers()

    def length_without_epochs(self) -> tuple[int, int, int]:
        if not self.depth:
            return _TUNING_LENGTH
        return _NETWORK_LENGTH if self.network else super().length_without_epochs()

    def default_rate(self) -> float:
        return super().default_rate() if self.depth else _TUNING_RATE

    def base_options(self) -> dict[str, Any]:
        return {"parts": self.parts, "pixel_range": self.pixel_range}

    def data_spec(self) -> DataSpec:
        """Heads on a base are cross-validated, so they keep no validation pictures."""
        spec = super().data_spec()
        return spec if self.depth else dataclasses.replace(spec, validation_fraction=0)

    def has_batch_norm(self) -> bool:
        return self.batch_norm

    def has_head(self, index: int) -> bool:
        """Whether a layer ends a stage. Under `end_to_end`, only the last one does."""
        if self.schedule == "end_to_end":
            return index == self.depth - 1
        return at_layer(self.head, index) != "none"

    def idle_flags(self) -> dict[str, str]:
        idle = super().idle_flags()
        if self.network and (self.schedule == "end_to_end" or self.parts == 1):
            idle["head_optimizer"] = "on a --network that is given no heads"
        if self.depth:
            idle |= dict.fromkeys(("tune", "tune_layers"), "without --max_layers=0")
        if not any(self.prune):
            idle["prune_at"] = "without --prune"
        if set(self.head) <= {"next", "none"}:
            idle["head_widths"] = "on a next head, which is made of the blocks to come"
        return idle

    def unobeyed(self, done: int) -> Iterator[str]:
        yield from super().unobeyed(done)
        usual = {name: self.flags()[name].default for name in _NEEDS_NEW_LAYERS}
        usual |= {name: defaults[0] for name, defaults in _DEFAULTS.items()}
        for name, default in {} if self.depth else usual.items():
            if getattr(self, name) != default:
                yield f"--{name} has no effect with --max_layers=0. Drop --{name}."
        for index in range(done, self.depth):
            bound = at_layer(self.constraint or [None], index)
            if bound == "network_tv" and at_layer(self.prune, index):
                yield "--prune would break the bound of --constraint=network_tv. Choose another."
            if self.optimizer in PATH_OPTIMIZERS and not self.has_head(index):
                for name in ("radius", "learning_rate", "epochs"):
                    if len(set((getattr(self, name) or ())[index : index + 2])) > 1:
                        yield (
                            f"--{name} differs between layers {index + 1} and {index + 2}, which "
                            "share one path norm. Give them the same value."
                        )

    def downsampling(self, index: int) -> str:
        return self.downsample[index] if index < len(self.downsample) else "none"

    def value_for_layers(self, name: str, layers: int) -> Any:
        """Include the blocks to come, where a `next` head has already trained them."""
        if name == "network":  # A run compares the model itself, so its file may move.
            return bool(self.network)
        if name in ("widths", "downsample", "bias") and at_layer(self.head, layers - 1) == "next":
            layers += self.k - 1
        if name == "downsample":
            return tuple(self.downsampling(index) for index in range(layers))
        return super().value_for_layers(name, layers)
