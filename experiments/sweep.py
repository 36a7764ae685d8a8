"""Runs `noisyjax sweep`."""

import sys

from noisyjax.cli.main import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
