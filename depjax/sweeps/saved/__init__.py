"""Saved work: how it is described, stored, compared with what is asked for, and loaded."""

FORMAT_VERSION = 3
"""The version of the results and of the state that this release writes."""
