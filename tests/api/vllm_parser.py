"""Runs on vLLM's own Python: `vllm_parser.py COMMANDS RESULT` parses each command line as `vllm serve` would."""

import json
import sys
from pathlib import Path

from vllm.entrypoints.cli.serve import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser


def parser():
    return make_arg_parser(FlexibleArgumentParser())


def plain(value):
    return getattr(value, "__dict__", None) or str(value)


commands = json.loads(Path(sys.argv[1]).read_text())
result = {
    # A parser keeps state, so each command gets its own.
    "parsed": {name: vars(parser().parse_args(words)) for name, words in commands.items()},
    "spellings": {action.dest: action.option_strings for action in parser()._actions},
}
Path(sys.argv[2]).write_text(json.dumps(result, default=plain))
