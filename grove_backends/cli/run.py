"""`grove-backends run`."""

import logging
from typing import Annotated

import typer
import uvloop

from grove_backends.cli.configured import Namespaces, configured
from grove_backends.cli.errors import Failure
from grove_backends.cli.options import ConfigFile, Context, Kubeconfig
from grove_backends.kube.client import Client, ConfigError
from grove_backends.operator import logs
from grove_backends.operator.process import CannotRun, Process


def command(
    config_file: ConfigFile = None,
    namespaces: Namespaces = None,
    no_leader_elect: Annotated[
        bool, typer.Option("--no-leader-elect", help="Take no lease. Only for a lone operator.")
    ] = False,
    http_port: Annotated[
        int,
        typer.Option(
            min=0, max=65_535, metavar="N", help="For /healthz, /readyz and /metrics; 0 is off."
        ),
    ] = 8080,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the operator until SIGTERM or Ctrl-C."""
    config, registry = configured(config_file)
    logs.configure(config.log_level)

    async def operate() -> None:
        client = await Client.connect(kubeconfig, context, max_in_flight=config.max_in_flight)
        async with client:
            process = Process(client, config, registry, sorted(set(namespaces or ())))
            await process.run(leader_elect=not no_leader_elect, http_port=http_port)

    try:
        uvloop.run(operate())
    except (CannotRun, ConfigError) as error:
        raise Failure(str(error)) from None
    except Exception:
        # Through the formatter, which withholds what an error may quote.
        logging.getLogger(__name__).exception("crashed")
        raise Failure("the operator crashed; the log line above says where") from None
