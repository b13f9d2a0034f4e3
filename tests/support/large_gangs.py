"""As an operator's plug-in, has it take a gang of a few pods for a large one."""

from grove_backends.operator import reader

reader.LARGE_GANG = 2
