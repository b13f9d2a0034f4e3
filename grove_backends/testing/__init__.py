"""The conformance suite and fixtures for backend authors."""
