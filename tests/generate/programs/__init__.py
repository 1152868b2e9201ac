"""Random PTX programs, and their comparison between a GPU and lanescope. `../differential.py` is the command.

`control.generate` makes a program of `tree` from a seed, with the statements of `arithmetic`, `memory` and `warps`.
"""
