"""The command line. It is the only part of the package that has flags. Begin with main.py."""
