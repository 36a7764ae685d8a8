"""Makes `python -m noisyjax` do what the command `noisyjax` does."""

from noisyjax.cli.main import main

if __name__ == "__main__":
    main()
