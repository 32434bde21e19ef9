"""Small trees with the layouts of real datasets, filled with noise in a colour for each class."""

import gzip
import pickle
import zlib

import numpy as np
from PIL import Image

from workloads.datasets.builtin.cifar import BATCHES, CLASSES

DOMAINNET_DOMAINS = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
DOMAINNET_CLASSES = (
    *("bat", "bear", "bird", "butterfly", "camel", "cat", "cow", "crocodile", "dog", "dolphin"),
    *("duck", "elephant", "flamingo", "frog", "giraffe", "hedgehog", "horse", "kangaroo", "lion"),
    *("monkey", "mouse", "owl", "panda", "parrot", "penguin", "pig", "rabbit", "raccoon"),
    *("rhinoceros", "scorpion", "sea_turtle", "shark", "sheep", "snail", "snake", "squirrel"),
    *("swan", "tiger", "whale", "zebra"),
)


def picture(name, key, shape=(16, 16)):
    """The class `name` decides the colour, and `key` the noise."""
    colour = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 200, 3)
    noise = np.random.default_rng(zlib.crc32(key.encode())).integers(0, 56, (*shape, 3))
    return Image.fromarray((colour + noise).astype(np.uint8))


def write(root, path, name, shape=(16, 16)):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    picture(name, path, shape).save(root / path)


def tree(root, domains=("a", "b", "c"), classes=("cat", "dog"), per_class=10):
    """Writes `root/domain/class/image.png`, and returns `root`."""
    for domain in domains:
        for name in classes:
            for number in range(per_class):
                write(root, f"{domain}/{name}/{number:03}.png", name)
    return root


def domainnet(folder, per_class=3, test_per_class=1, classes=DOMAINNET_CLASSES, counts=None):
    """Writes `folder/domain_net` with the official lists, and returns `folder`.

    Each domain and class has `per_class` training images and `test_per_class` more, unless
    `counts[domain, class]` gives another pair.
    """
    root = folder / "domain_net"
    for domain in DOMAINNET_DOMAINS:
        (root / domain).mkdir(parents=True, exist_ok=True)
        lines = {"train": [], "test": []}
        extension = "png" if domain == "quickdraw" else "jpg"
        for label, name in enumerate(sorted(classes, key=str.lower)):
            train, test = (counts or {}).get((domain, name), (per_class, test_per_class))
            for number in range(train + test):
                path = f"{domain}/{name}/{domain}_{label + 1:03}_{number + 1:06}.{extension}"
                write(root, path, name, (16 + number % 3 * 4, 20))
                lines["test" if number < test else "train"].append(f"{path} {label}\n")
        for split, listed in lines.items():
            (root / f"{domain}_{split}.txt").write_text("".join(listed))
    return folder


def cinic10(folder, per_class=2):
    """Writes `folder/CINIC-10`, with `per_class` images a split and half. Returns `folder`."""
    for offset, split in enumerate(("train", "valid", "test")):
        for label, name in enumerate(CLASSES):
            for number in range(offset * per_class, (offset + 1) * per_class):
                for stem in (f"cifar10-train-{number}{label}", f"n0123456{label}_{number}"):
                    write(folder / "CINIC-10", f"{split}/{name}/{stem}.png", name, (32, 32))
    return folder


def cifar10_batches(folder, per_class=2):
    """Writes torchvision's `folder/cifar-10-batches-py`, with `per_class` images in each batch."""
    root = folder / "cifar-10-batches-py"
    root.mkdir(parents=True)
    labels = list(range(10)) * per_class
    for batch in BATCHES:
        images = [picture(CLASSES[y], f"{batch}{i}", (32, 32)) for i, y in enumerate(labels)]
        rows = np.stack(images).transpose(0, 3, 1, 2).reshape(len(labels), -1)
        (root / batch).write_bytes(pickle.dumps({"data": rows, "labels": labels}, protocol=2))
    return folder


def mnist(folder, train=600, test=100):
    """Writes `folder/MNIST/raw`, gzipped, with noise for digits. Returns `folder`."""
    root = folder / "MNIST/raw"
    root.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("t10k", test)):
        images = rng.integers(1, 256, (count, 28, 28))
        for kind, array in (("images", images), ("labels", np.arange(count) % 10)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            content = gzip.compress(header + array.astype(np.uint8).tobytes())
            (root / f"{split}-{kind}-idx{array.ndim}-ubyte.gz").write_bytes(content)
    return folder
