"""A signal at an awkward moment changes neither the status nor the words. The command signals itself."""

import signal
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
from farm.rig import PLAIN, environment
from release.surface import command

from convfuzz.cli import signals

ENDING = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
_PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
AS_SCRIPT = f"import pkgutil; pkgutil.resolve_name({_PROJECT['scripts']['convfuzz']!r})()"
AS_MODULE = "import runpy; runpy.run_module('convfuzz', run_name='__main__')"
_SIGNAL_BEFORE = """
import signal

def signal_before(owner, name):
    original = getattr(owner, name)
    def signalled(*arguments):
        signal.raise_signal(signal.SIGINT)
        return original(*arguments)
    setattr(owner, name, signalled)
"""


def finished(setup, *arguments, cwd, entry=AS_MODULE):
    program = "\n".join([_SIGNAL_BEFORE, textwrap.dedent(setup), entry])
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        cwd=cwd,
        env=environment({}),
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize("entry", [AS_SCRIPT, AS_MODULE], ids=["script", "module"])
def test_signals_while_python_shuts_down_leave_the_status(tmp_path, entry):
    # Modules are torn down after Python has taken its own handlers away.
    setup = f"""
        class Late:
            def __del__(self, send=signal.raise_signal, write=__import__("os").write):
                for number in {list(map(int, ENDING))}:
                    send(number)
                write(1, b"survived")
        late = Late()
    """
    done = finished(setup, "check", "nonsense", cwd=tmp_path, entry=entry)
    assert (done.returncode, done.stdout) == (2, "survived")


def test_a_signal_during_the_first_imports_ends_the_command(tmp_path):
    setup = """
        import sys
        def at_typer(event, about):
            if event == "import" and about[0] == "typer":
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(at_typer)
    """
    done = finished(setup, "--version", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "convfuzz: Exit 130: interrupted.\n")


def test_a_signal_while_an_error_is_told_leaves_its_cause(tmp_path):
    setup = "from convfuzz.cli import main; signal_before(main, 'warn')"
    done = finished(setup, "check", "nonsense", cwd=tmp_path)
    assert (done.returncode, "nonsense" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_second_signal_while_the_farm_closes_leaves_the_summary(tmp_path):
    setup = """
        from convfuzz.campaign.driver import Campaign
        from convfuzz.farm.proxy import FarmProxy
        signal_before(Campaign, "run")
        signal_before(FarmProxy, "close")
    """
    done = finished(setup, "run", PLAIN, "--target", "example", "--workers", 1, "--json", cwd=tmp_path)
    assert (done.returncode, '"event": "summary"' in done.stdout) == (130, True)


def test_a_program_that_calls_main_gets_its_handlers_back(tmp_path):
    before = list(map(signal.getsignal, ENDING))
    assert command(["--version"], tmp_path).status == 0
    assert list(map(signal.getsignal, ENDING)) == before


def test_tidying_that_takes_too_long_can_be_interrupted(monkeypatch):
    interrupter, asked = signals.Interrupter(), []
    with interrupter.diverted(lambda: asked.append(True)):
        interrupter.interrupt()
    with interrupter.raising():
        interrupter.interrupt()
        assert (asked, interrupter.raised) == ([True], False)
        monkeypatch.setattr(signals, "_TIDYING_SECONDS", -1)
        with pytest.raises(KeyboardInterrupt):
            interrupter.interrupt()
    assert interrupter.raised
