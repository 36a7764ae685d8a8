"""Batching the training step over many runs, and spreading them over devices.

Runs with the same plan form a group. A wave is as many runs of a group as train side by side, and
each of them is one lane of the wave. A chunk is the steps that one call of the program takes.
"""
