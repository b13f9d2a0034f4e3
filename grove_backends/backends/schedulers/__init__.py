"""The built-in backends, one module a scheduler. Every module here is loaded."""
