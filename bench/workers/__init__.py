"""Peers that run in a process of their own; `bench.remote` has the protocol."""
