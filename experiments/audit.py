"""Runs `noisyjax audit`."""

import sys

from noisyjax.cli.main import main

if __name__ == "__main__":
    main(["audit", *sys.argv[1:]])
