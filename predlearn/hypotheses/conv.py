"""A convolutional residual network for images."""

from functools import partial

import torch
from torch import Tensor, nn

from predlearn.data.features import Feature, Features
from predlearn.data.splits import RowStructure
from predlearn.errors import InputError, check_flag, check_integer, check_number
from predlearn.hypotheses.base import Task, seeded
from predlearn.hypotheses.invariance import InvarianceCheck
from predlearn.hypotheses.recipe import Budget, Recipe
from predlearn.hypotheses.trained import Trained, input_moments
from predlearn.limits import check_entries

_EPOCHS = 30
_BATCH = 128
_SHIFT = 0.125
#: The stem's stride brings the longer side down to about this many pixels.
_WORKING_SIDE = 16
_PREDICTED_PIXELS = 2**18


def _convolution(inputs: int, outputs: int, pool: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)]
    layers += [nn.MaxPool2d(2, ceil_mode=True)] * pool
    return nn.Sequential(*layers, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _augmented(x: Tensor, shift: float, flip: bool) -> Tensor:
    count, channels, height, width = x.shape
    rows, columns = (_shifted(count, side, shift, x.device) for side in (height, width))
    if flip:
        mirrored = torch.rand(count, 1, device=x.device) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    pixels = (rows.unsqueeze(2) * width + columns.unsqueeze(1)).view(count, 1, -1)
    return x.flatten(2).gather(2, pixels.expand(-1, channels, -1)).view(x.shape)


def _shifted(count: int, side: int, shift: float, device: torch.device) -> Tensor:
    """Where each of ``count`` images reads its pixels along one side, reflected at the ends."""
    reach = min(round(shift * side), side - 1)
    move = torch.randint(-reach, reach + 1, (count, 1), device=device)
    return side - 1 - (side - 1 - (torch.arange(side, device=device) + move).abs()).abs()


class Residual(nn.Module):
    """``x + convolution(x)``."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = _convolution(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class ConvResNet(Trained):
    """A residual network for images, in three stages of layers ``h + relu(norm(conv(h)))``.

    Its name is ``"conv_resnet"``. It takes images (n, channels, height, width).

    Parameters
    ----------
    width : int, default=32
        The channels of the first stage. The others have 2 and 4 times as many.
    depth : int, default=1
        The residual layers of each stage.
    shift : float, optional
        Training moves each image by up to this share of its side, below 0.5. By default 0.125, if
        held-out rows show that this keeps the targets, and otherwise 0.
    flip : bool, optional
        Whether training mirrors half of the images; a prediction then averages both views. By
        default, if held-out rows show that this keeps the targets.
    stride : int, optional
        The first layer's stride. By default it brings the longer side to about 16.
    decay : float, default=0.5
        The optimizer's weight decay, which is no part of the objective.
    mixed_precision : bool, default=True
        Whether large products are trained in bfloat16, on hardware that has it.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(pr.hypotheses.ConvResNet(width=8, flip=False), "logistic")
    >>> model.hypothesis.flip
    False
    """

    center: Tensor
    scale: Tensor
    offset: Tensor
    amplitude: Tensor

    def __init__(
        self,
        width: int = 32,
        depth: int = 1,
        shift: float | None = None,
        flip: bool | None = None,
        stride: int | None = None,
        decay: float = 0.5,
        mixed_precision: bool = True,
    ) -> None:
        super().__init__()
        self.width, self.depth = check_integer("width", width), check_integer("depth", depth)
        self.shift = None if shift is None else check_number("shift", shift, zero=True, below=0.5)
        self.flip = None if flip is None else check_flag("flip", flip)
        self.stride = None if stride is None else check_integer("stride", stride)
        self.settings = Recipe(decay=decay, mixed_precision=mixed_precision)
        self.decay, self.mixed_precision = self.settings.decay, self.settings.mixed_precision

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        with seeded(0):
            self._create_layers(3, outputs)

    def _create_layers(self, channels: int, outputs: int) -> None:
        stride, width = self.stride or 1, self.width
        widest = 4 * max(64, width)
        check_entries(
            "ConvResNet would have weights", (self.depth * 12 + stride**2) * widest, widest
        )
        stem = nn.Conv2d(channels, width, stride + 2, stride, padding=1, bias=False)
        layers: list[nn.Module] = [stem, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        for stage in range(3):
            if stage:
                layers.append(_convolution(width, 2 * width, pool=True))
                width *= 2
            layers += [Residual(width) for _ in range(self.depth)]
        self.body = nn.Sequential(*layers).float()
        self.head = nn.Linear(width, outputs, dtype=torch.float32)
        nn.init.zeros_(self.head.weight)
        for layer in self.body.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        for name in ("center", "scale", "offset", "amplitude"):
            self.register_buffer(name, torch.zeros(0))

    def build(self, features: Features, task: Task) -> None:
        if features.x.ndim != 4:
            raise InputError(
                "conv_resnet needs images: a folder of them, or X of shape (n, height, width) or "
                "(n, channels, height, width). For a table, try resnet."
            )
        sides = features.x.shape[2:]
        self.stride = self.stride or max(1, min(max(sides) // _WORKING_SIDE, min(sides)))
        self._create_layers(features.x.shape[1], task.loss.outputs)
        self.center, self.scale = input_moments(features)
        self.offset, self.amplitude = (part.clone() for part in task.units)

    def budget(self, rows: int) -> Budget:
        steps = max(200, _EPOCHS * -(-rows // _BATCH))
        return Budget(steps, min(_BATCH, max(16, rows // 8)), 0.01, "muon")

    def choose_augmentation(self, features: Features, task: Task, rows: RowStructure) -> None:
        if self.flip is not None and self.shift is not None:
            return
        check = InvarianceCheck(features.x, self._standardized, task.y, rows, task.seed)

        def keeps(name: str, setting: str, shift: float, flip: bool) -> bool:
            if not check.possible():
                self._note(f"{name} is off, as too few rows can be held out to check it.")
                return False
            kept = check.keeps_targets(partial(_augmented, shift=shift, flip=flip))
            self._note(
                f"{name} is on: held-out rows are predicted about as well with it."
                if kept
                else f"{name} is off: held-out rows are predicted worse. {setting} forces it on."
            )
            return kept

        if self.flip is None:
            self.flip = keeps("Mirroring", "flip=True", 0.0, True)
        if self.shift is None:
            self.shift = _SHIFT * keeps("Shifting", f"shift={_SHIFT}", _SHIFT, False)

    def augment(self, x: Tensor) -> Tensor:
        return _augmented(x, _SHIFT if self.shift is None else self.shift, bool(self.flip))

    def _standardized(self, x: Tensor) -> Tensor:
        dtype = self.head.weight.dtype
        return (x - self.center.to(dtype)).to(dtype) / self.scale.to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        z = self._standardized(x)
        output = self._output(z)
        if self.flip and not self.training:
            output = (output + self._output(z.flip(3))) / 2
        return torch.addcmul(self.offset, self.amplitude, output.double()).squeeze(1)

    def _output(self, z: Tensor) -> Tensor:
        pooled = self.body(z.contiguous(memory_format=torch.channels_last)).mean((2, 3))
        with torch.autocast(z.device.type, enabled=False):
            return self.head(pooled.to(z.dtype))

    def scores(self, x: Tensor) -> Tensor:
        blocks = x.split(max(1, _PREDICTED_PIXELS // x.shape[2:].numel()))
        return torch.cat([Trained.scores(self, block) for block in blocks])
