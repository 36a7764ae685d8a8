"""Runs `noisyjax predict`."""

import sys

from noisyjax.cli.main import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
