"""The programs that run exports. Each card shows one, so none may import this package.

An export is checked and measured through the same code. `Model(folder)` loads it, and calling
that with a list of inputs gives a dict for each.
"""
