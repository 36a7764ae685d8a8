"""Runs `noisyjax review`."""

import sys

from noisyjax.cli.main import main

if __name__ == "__main__":
    main(["review", *sys.argv[1:]])
