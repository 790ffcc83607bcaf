"""Scripts that the benchmarks run by path, some under the reference's own interpreter.

Each reads a JSON object from the file named by its argument and prints one as its last line.
"""
