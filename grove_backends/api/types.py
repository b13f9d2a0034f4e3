"""Aliases shared by every layer that handles Kubernetes objects as JSON."""

from typing import Any

Obj = dict[str, Any]
