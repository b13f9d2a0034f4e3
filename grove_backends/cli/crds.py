"""`grove-backends crds`"""

from grove_backends.api.crds import all_crds
from grove_backends.cli.options import ObjectFormat, ObjectOutput
from grove_backends.cli.output import print_objects


def command(output: ObjectOutput = ObjectFormat.YAML) -> None:
    """Print the CustomResourceDefinitions, for `kubectl apply -f -`."""
    print_objects(all_crds(), output)
