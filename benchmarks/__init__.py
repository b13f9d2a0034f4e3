"""Measures an operator on the sandbox. docs/performance.md gives the method."""
