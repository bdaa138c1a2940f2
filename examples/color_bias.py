"""
The colour-bias experiment of the Network Randomization paper (Table 1), with the bare layers.

In training, colour gives the class away. In the test set it points to the wrong one, so only shape helps.
By default the data are scikit-learn's digits, coloured by class. With --data FOLDER they are your own photos, in
FOLDER/train/<class>/ and FOLDER/test/<class>/, such as the paper's bright dogs and dark cats and their opposites.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch as th
import torch.nn.functional as F
from matplotlib.colors import hsv_to_rgb
from PIL import Image, ImageOps
from sklearn.datasets import load_digits
from torch import nn

from sb3_visgen import augmentations, layers

Data = tuple[th.Tensor, th.Tensor]

# The layer before the network, and the one after each convolution.
METHODS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], nn.Module]]] = {
    "plain": (nn.Identity, nn.Identity),
    "greyout": (augmentations.Greyout, nn.Identity),
    "cutout": (augmentations.Cutout, nn.Identity),
    "inversion": (augmentations.Inversion, nn.Identity),
    "colour jitter": (augmentations.ColorJitter, nn.Identity),
    "CNSN": (nn.Identity, lambda channels: layers.CNSN(channels, p=0.5)),
    "random convolution": (layers.RandomConv, nn.Identity),
}


def colored_digits() -> tuple[Data, Data]:
    digits = load_digits()
    shapes = F.interpolate(th.tensor(digits.images[:, None] / 16, dtype=th.float32), 16, mode="bilinear")
    labels = th.tensor(digits.target)
    palette = th.tensor(hsv_to_rgb([(index / 10, 1, 1) for index in range(10)]), dtype=th.float32)[:, :, None, None]
    train, test = slice(0, 1300), slice(1300, None)
    return (shapes[train] * palette[labels[train]], labels[train]), (
        shapes[test] * palette[(labels[test] + 5) % 10],
        labels[test],
    )


def photos(folder: Path, classes: list[str], size: int = 48) -> Data:
    images, labels = [], []
    for label, name in enumerate(classes):
        files = [
            file for file in sorted((folder / name).glob("[!.]*")) if file.suffix.lower() in Image.registered_extensions()
        ]
        if not files:
            raise SystemExit(f"{folder / name} holds no image.")
        images += [ImageOps.fit(ImageOps.exif_transpose(Image.open(file)).convert("RGB"), (size, size)) for file in files]
        labels += [label] * len(files)
    return th.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255, th.tensor(labels)


def accuracies(method: str, train: Data, test: Data, steps: int) -> list[float]:
    first, norm = METHODS[method]
    blocks = [layer for n_in, n in [(3, 16), (16, 32)] for layer in (nn.Conv2d(n_in, n, 3, 2, 1), norm(n), nn.ReLU())]
    head = [nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(512, int(train[1].max()) + 1)]
    network = nn.Sequential(first(), *blocks, *head)
    optimizer = th.optim.Adam(network.parameters(), 3e-3)
    for _ in range(steps):
        batch = th.randint(len(train[0]), (32,))
        optimizer.zero_grad()
        F.cross_entropy(network(train[0][batch]), train[1][batch]).backward()
        optimizer.step()
    network.eval()
    with th.no_grad():
        return [
            (th.cat([network(x) for x in images.split(256)]).argmax(1) == labels).float().mean().item()
            for images, labels in (train, test)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    args = parser.parse_args()
    if args.data is None:
        train, test = colored_digits()
    else:
        classes = sorted(folder.name for folder in (args.data / "train").glob("[!.]*") if folder.is_dir())
        if len(classes) < 2:
            raise SystemExit(f"{args.data / 'train'} must hold one folder for each of at least two classes.")
        train, test = photos(args.data / "train", classes), photos(args.data / "test", classes)
    print(f"{'accuracy (%)':20}{'seen':>14}{'unseen':>14}")
    for method in METHODS:
        results = []
        for seed in range(args.seeds):
            th.manual_seed(seed)
            results.append(accuracies(method, train, test, args.steps))
        print(
            f"{method:20}" + "".join(f"{100 * np.mean(x):7.1f} ± {100 * np.std(x):4.1f}" for x in zip(*results, strict=True))
        )


if __name__ == "__main__":
    main()
