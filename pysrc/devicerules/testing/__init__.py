"""Checks for a user's gradients, and a regression suite for any AD system."""

from devicerules.testing.adapter import Adapter
from devicerules.testing.findings import Report, Verdict
from devicerules.testing.user import check_gradients

__all__ = ["Adapter", "Report", "Verdict", "check_gradients"]
