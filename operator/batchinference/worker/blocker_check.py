"""Asks vLLM's own code what is wrong with the arguments of `vllm serve`, and prints a report as one line of JSON."""

import json
import os
import sys


def main() -> None:
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import vllm
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    given = dict(arg.split("=", 1) for arg in sys.argv[2:] if "=" in arg)
    parsers = [
        {"flag": flag, "name": given[flag], "known": known}
        for flag, known in (
            ("--tool-call-parser", ToolParserManager.list_registered()),
            ("--reasoning-parser", ReasoningParserManager.list_registered()),
        )
        if flag in given and given[flag] not in known
    ]
    print(json.dumps({"version": vllm.__version__, "parsers": parsers}), file=report, flush=True)


if __name__ == "__main__":
    main()
