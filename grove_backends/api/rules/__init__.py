"""Admission rules, one module a family. Each yields every problem that it finds."""
