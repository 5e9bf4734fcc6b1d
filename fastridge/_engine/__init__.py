"""All compiled code, and the threads that run it.

The engine trusts its callers: it takes checked arrays and numbers, and returns a status.
"""
