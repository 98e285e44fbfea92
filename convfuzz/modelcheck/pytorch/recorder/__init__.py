"""Private: what runs inside the processes of a user's program, and describes its convolutions.

It imports neither NumPy nor the rest of convfuzz, so that the program starts as it always does.
"""
