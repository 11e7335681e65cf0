"""`tensegra governor`. Standard output belongs to the protocol, so everything else goes to standard error."""

from argparse import ArgumentParser
from collections.abc import Sequence
from importlib.util import find_spec

from tensegra.errors import InputError, install_command


def governor(arguments: Sequence[str]) -> int:
    """Serve until the client closes standard input."""
    parser = ArgumentParser("tensegra governor", description="Gate an agent's tool calls, as an MCP server on stdio.")
    parser.add_argument("--state", metavar="FILE", help="keep the state here across restarts; by default, in memory")
    parser.add_argument("--config", metavar="FILE", help="YAML that replaces any part of the model or its settings")
    parser.add_argument("--rules", metavar="FILE", action="append", default=[], help="more risk rules; may be repeated")
    parser.add_argument("--print-config", action="store_true", help="print the model and its settings, and exit")
    options = parser.parse_args(arguments)

    if not options.print_config and find_spec("mcp") is None:
        raise InputError(f"the governor's server needs the MCP SDK: {install_command('governor')}")

    from tensegra.devices import configure_cpu
    from tensegra.governor import Governor, GovernorConfig

    config = GovernorConfig() if options.config is None else GovernorConfig.from_yaml(options.config)
    if options.print_config:
        print(config.to_yaml(), end="")
        return 0

    from tensegra.governor.server import GovernorServer

    configure_cpu(1)
    GovernorServer(Governor(config, state_file=options.state, rule_files=options.rules)).run()
    return 0
