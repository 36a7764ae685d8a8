"""Patrini et al.'s (2017) maps, which move a label to a class that looks like its own."""

from collections.abc import Sequence

import numpy as np

from noisyjax.errors import InputError, listing

_CIFAR_10 = dict.fromkeys(["airplane", "automobile", "frog", "horse", "ship"], "") | {
    "truck": "automobile",
    "bird": "airplane",
    "deer": "horse",
    "cat": "dog",
    "dog": "cat",
}
_MNIST = dict.fromkeys("01489", "") | {"2": "7", "3": "8", "5": "6", "6": "5", "7": "1"}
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
_CIFAR_100 = {
    name: family[(place + 1) % len(family)]
    for family in map(str.split, _SUPERCLASSES.splitlines())
    for place, name in enumerate(family)
}

# For each kind, its data set, and where each class moves. One that stays has no target.
MAPS = {
    "cifar_asymmetric": ("CIFAR-10", _CIFAR_10),
    "cifar_by_number": ("CIFAR-10", _CIFAR_10),  # It takes the classes 0 to 9 on trust.
    "mnist_asymmetric": ("MNIST", _MNIST),
    "superclass": ("CIFAR-100", _CIFAR_100),
}


def published_flips(kind: str, classes: Sequence[str]) -> np.ndarray:
    """flips[new, true]. Numbered classes are those of the data set, which sorts them by name."""
    source, moves = MAPS[kind]
    names = [name.casefold().replace(" ", "_") for name in classes]
    names = sorted(moves) if names == [*map(str, range(len(moves)))] else names
    if sorted(names) != sorted(moves):
        raise InputError(
            f"{kind} needs {source}'s classes, by name or as 0 to {len(moves) - 1}, but the data "
            f"has {listing(classes)}. Give a matrix for other classes."
        )
    targets = [names.index(moves[name] or name) for name in names]
    return np.eye(len(names), dtype=np.float32)[:, targets]
