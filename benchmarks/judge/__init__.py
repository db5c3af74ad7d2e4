"""Seeded families of problems, on which a change to `Adaptive` is judged.

All have one form and one size, so that they share a few compilations.
"""
