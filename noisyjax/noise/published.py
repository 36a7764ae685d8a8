"""Patrini et al.'s (2017) maps, which move a label to a class that looks like its own."""

from collections.abc import Sequence

import numpy as np

from noisyjax.errors import InputError, listing

# Each map gives the class to which a corrupted label goes. Some classes map to themselves.
_CIFAR_10 = {
    "airplane": "airplane",
    "automobile": "automobile",
    "bird": "airplane",
    "cat": "dog",
    "deer": "horse",
    "dog": "cat",
    "frog": "frog",
    "horse": "horse",
    "ship": "ship",
    "truck": "automobile",
}
_MNIST = {digit: digit for digit in "0123456789"}
_MNIST.update({"2": "7", "3": "8", "5": "6", "6": "5", "7": "1"})
_SUPERCLASSES = """
    beaver dolphin otter seal whale
    aquarium_fish flatfish ray shark trout
    orchid poppy rose sunflower tulip
    bottle bowl can cup plate
    apple mushroom orange pear sweet_pepper
    clock keyboard lamp telephone television
    bed chair couch table wardrobe
    bee beetle butterfly caterpillar cockroach
    bear leopard lion tiger wolf
    bridge castle house road skyscraper
    cloud forest mountain plain sea
    camel cattle chimpanzee elephant kangaroo
    fox porcupine possum raccoon skunk
    crab lobster snail spider worm
    baby boy girl man woman
    crocodile dinosaur lizard snake turtle
    hamster mouse rabbit shrew squirrel
    maple_tree oak_tree palm_tree pine_tree willow_tree
    bicycle bus motorcycle pickup_truck train
    lawn_mower rocket streetcar tank tractor
"""


def _next_in_superclass() -> dict[str, str]:
    """Returns CIFAR-100's map, in which each class goes to the next one of its superclass.

    Each line of `_SUPERCLASSES` is a superclass, whose last class goes to its first.
    """
    targets = {}
    for line in _SUPERCLASSES.splitlines():
        names = line.split()
        for place, name in enumerate(names):
            targets[name] = names[(place + 1) % len(names)]
    return targets


# For each kind of noise, the name of its data set and its map.
MAPS = {
    "cifar_asymmetric": ("CIFAR-10", _CIFAR_10),
    "cifar_by_number": ("CIFAR-10", _CIFAR_10),  # A sweep takes any classes 0 to 9 for this one.
    "mnist_asymmetric": ("MNIST", _MNIST),
    "superclass": ("CIFAR-100", _next_in_superclass()),
}


def published_flips(kind: str, classes: Sequence[str]) -> np.ndarray:
    """Returns the map as a matrix: `flips[new, true]` is 1 if `true` goes to `new`, and else 0.

    The `classes` must be those of the map's data set, by name or by number.
    """
    data_set, targets = MAPS[kind]
    names = [name.casefold().replace(" ", "_") for name in classes]
    numbers = [str(number) for number in range(len(targets))]
    if names == numbers:
        names = sorted(targets)  # Each of these data sets numbers its classes alphabetically.
    if sorted(names) != sorted(targets):
        raise InputError(
            f"{kind} needs {data_set}'s classes, by name or as 0 to {len(targets) - 1}, but the "
            f"data has {listing(classes)}. Give a matrix for other classes."
        )
    target_numbers = [names.index(targets[name]) for name in names]
    return np.eye(len(names), dtype=np.float32)[:, target_numbers]  # Each column is one-hot.
