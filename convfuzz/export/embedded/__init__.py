"""The generated data of reproducers, in Python and C++. `export` copies each file in, less its imports.

It uses nothing else of convfuzz, and the tests hold it to the oracle. The Python runs on NumPy or on CuPy,
and the C++ on the host or on the GPU.
"""
