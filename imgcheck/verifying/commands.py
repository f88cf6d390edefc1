"""The `run` check."""

import posixpath
import re

from imgcheck.config.checks import Check, listed
from imgcheck.stopping import TimedOut
from imgcheck.verifying.launching import PLAIN_COMMAND, Program, launch_for, with_program
from imgcheck.verifying.outcome import CannotRun, Failed
from imgcheck.verifying.subject import Subject

_STRICT = "(set -o pipefail) 2>/dev/null && set -o pipefail; set -e; "
"""Shares the script's first line, so that the shell's messages keep their line numbers."""
_POSIX_SHELL = re.compile(r"(?:a|ba|da|k|mk|ya|z)?sh")
_STOPS_AT_AN_ERROR = re.compile(r"(?:python|pypy|node|ruby|perl|php)[\d.]*")
_SEVERAL_COMMANDS = re.compile(r"[;|&\n]")
_TRIAL_STATUS = 42
_TRIAL = f"{_STRICT}fail() {{ return {_TRIAL_STATUS}; }}; fail; exit 0"
_SIGPIPE_STATUS = 141
_ON_SIGPIPE = "; if `head` or `grep -q` closed a pipe early, use `expect` in its place"


def check_run(subject: Subject, check: Check) -> None:
    if isinstance(check.run, str):
        command = (*subject.image.shell, _strict_script(subject, check, check.run))
    else:
        command = (*(subject.image.entrypoint if check.use_entrypoint else ()), *listed(check.run))

    def judge(program: Program) -> None:
        try:
            code = program.wait()
        except TimedOut:
            raise Failed(f"it did not end within {check.timeout}", program.output().tail) from None
        output = program.output()
        if code != check.exit_code:
            advice = _ON_SIGPIPE if code == _SIGPIPE_STATUS and isinstance(check.run, str) else ""
            raise Failed(f"it exited with {code}, not {check.exit_code}{advice}", output.tail)
        output.require("its output", listed(check.expect), listed(check.reject), stop=subject.stop)

    with_program(subject, launch_for(subject, check, command), judge)


def _strict_script(subject: Subject, check: Check, script: str) -> str:
    """The script, changed so that any command that fails ends it. A shell would report only the last."""
    shell = subject.image.shell
    programs = [posixpath.basename(word) for word in shell]
    if PLAIN_COMMAND.fullmatch(script):
        return script
    if any(map(_POSIX_SHELL.fullmatch, programs)):
        return _STRICT + script
    if any(map(_STOPS_AT_AN_ERROR.fullmatch, programs)) or not _SEVERAL_COMMANDS.search(script.strip()):
        return script
    # Many images name a script of their own, which sets up an environment and then runs a POSIX shell.
    if with_program(subject, launch_for(subject, check, (*shell, _TRIAL)), Program.wait) == _TRIAL_STATUS:
        return _STRICT + script
    raise CannotRun(
        f"the image's SHELL, {shell[0]}, has no `set -e`, so a command that fails could go unnoticed: "
        "give each command a check of its own, or write `run` as a list"
    )
