"""How the sandbox gives up."""


class SandboxError(Exception):
    """The sandbox cannot run. The message says why, and what to do."""
