"""Our own kernels for the CPU. They are linked into a package, which then needs nothing of ours.

Torch's libraries take tens of microseconds to start each product, which is most of the time of a
short text. kernels.h describes the C++.
"""
