"""Benchmarks beside the peers. See README.md in this folder."""
