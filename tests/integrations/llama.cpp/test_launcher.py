"""nibfold-llama and nibfold.llama_cpp, as pip has installed them."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from driving import LAUNCHER, LIBRARIES

HOST = Path(os.environ["NIBFOLD_HOST"])
ON = re.compile(r"nibfold: on \(\S+\), for 100% of ")


def run(*command, stdin="", **variables):
    env = {"PATH": f"{HOST.parent}:{os.defpath}"} | variables
    return subprocess.run(
        command, input=stdin, env=env, capture_output=True, text=True, timeout=120
    )


def library():
    return Path(run(LAUNCHER, "--path").stdout.rstrip("\n"))


@pytest.mark.parametrize("looks", ["look", "ignore"])
def test_a_program_is_sped_up_whether_or_not_it_looks(looks):
    arguments = [looks, "two words", "", "--path", "*", "'\"\\", "é"]
    done = run(LAUNCHER, "host", *arguments)
    assert (done.returncode, done.stdout.split("\n")[:-1]) == (7, arguments)
    assert len(ON.findall(done.stderr)) == 1
    assert bool(ON.search(run(HOST, looks, GGML_BACKEND_PATH=str(library())).stderr)) == (
        looks == "look"
    )


def test_so_is_its_child():
    assert ON.search(run(LAUNCHER, "sh", "-c", "host; true").stderr)


def test_other_programs_are_as_they_would_be():
    script = "cat; echo to stderr >&2; ls /proc/self/fd; grep ^Sig[BIC] /proc/self/status; exit 42"
    alone, launched = (
        run("sh", "-c", 'trap "" USR1; exec "$@"', "-", *words, "sh", "-c", script, stdin="typed")
        for words in ((), (LAUNCHER,))
    )
    assert (launched.returncode, launched.stdout, launched.stderr) == (
        42,
        alone.stdout,
        alone.stderr,
    )
    assert alone.stdout.startswith("typed")


def test_a_signal_reaches_the_program_itself():
    command = [LAUNCHER, "sh", "-c", "echo $$; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert int(child.stdout.readline()) == child.pid
        child.terminate()
    assert child.returncode == -signal.SIGTERM


def test_the_users_own_variables_are_kept():
    done = run(LAUNCHER, "env", GGML_BACKEND_PATH="mine", LD_PRELOAD="libm.so.6")
    assert {"GGML_BACKEND_PATH=mine", f"LD_PRELOAD=libm.so.6:{library()}"} < {
        *done.stdout.split("\n")
    }


def test_a_static_build_is_named_and_runs_as_it_is():
    done = run(LAUNCHER, "static-host", "look")
    assert (done.returncode, done.stdout) == (7, "look\n")
    assert "off, since static-host is a static build" in done.stderr
    assert done.stderr.count("nibfold") == 1
    assert run(LAUNCHER, "--compare", "static-host").returncode == 125
    by_variable = run("static-host", "look", GGML_BACKEND_PATH=str(library()))
    assert by_variable.returncode == 7
    assert "needs ggml as shared libraries" in by_variable.stderr


@pytest.mark.parametrize(("folder", "words"), [("my tools", "nibfold: on"), ("a:b", "has one of")])
def test_it_may_be_installed_anywhere(tmp_path, folder, words):
    (tmp_path / folder).mkdir()
    (tmp_path / "link").symlink_to(shutil.copy(LAUNCHER, tmp_path / folder))
    assert "is not where it was installed" in run(tmp_path / "link", "host").stderr
    shutil.copy(library(), tmp_path / folder)
    done = run(tmp_path / "link", "host")
    assert done.returncode == 7
    assert words in done.stderr and "ERROR" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ((), 125, "usage:"),
        (("--compare",), 125, "usage:"),
        (("--path", "host"), 125, "usage:"),
        (("--fast", "host"), 125, "usage:"),
        (("absent\033[2J",), 127, "cannot run absent\\x1b[2J: No such file"),
        ((__file__,), 126, "Permission denied"),
        (("--compare", "true"), 125, "did not print llama-bench's table"),
    ],
)
def test_mistakes_are_named(arguments, status, words):
    done = run(LAUNCHER, *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_compare_runs_one_side_without_the_back_end():
    done = run(LAUNCHER, "--compare", "host", "look", GGML_BACKEND_PATH=str(library()))
    assert done.stdout.splitlines()[2].split() == "| tg8 | 20.00 | 30.00 | 1.50x |".split()


def test_compare_reads_llama_benchs_own_table(models):
    options = "-m", models["tied-q4_k_m"].path, "-p", "8", "-n", "2", "-r", "1", "-t", "1,2"
    rows = run(LAUNCHER, "--compare", LIBRARIES / "llama-bench", *options).stdout.splitlines()[2:]
    assert [row.split("|")[-5].strip() for row in rows] == ["pp8", "tg2"] * 2
    assert all(float(row.split("|")[-2].strip(" x")) > 0 for row in rows)


def complete(models, *launcher, before="", **variables):
    """With llama-cpp-python's own code, on the libraries that have been built from its source."""
    script = f"""import sys, nibfold, llama_cpp
{before}
model = llama_cpp.Llama(sys.argv[1], n_ctx=64)
print(model("Hello", max_tokens=2, temperature=0)["usage"]["completion_tokens"])"""
    return run(
        *launcher, sys.executable, "-c", script, models["tied-q4_k_m"].path,
        PYTHONPATH=str(Path(os.environ["LLAMA_CPP"]).parents[1]),
        LLAMA_CPP_LIB_PATH=str(LIBRARIES), **variables,
    )  # fmt: skip


def test_python_opens_llama_cpp_later(models):
    assert "nibfold" not in complete(models).stderr
    done = complete(models, LAUNCHER)
    assert done.stdout == "2\n" and ON.search(done.stderr)


def test_python_can_enable_it(models):
    twice = "nibfold.llama_cpp.enable(); nibfold.llama_cpp.enable()"
    done = complete(models, before=twice)
    assert done.stdout == "2\n" and ON.search(done.stderr)
    refused = complete(models, before=twice, NIBFOLD_PACK="yes").stderr
    assert 'NIBFOLD_PACK is "yes"' in refused and "nibfold.Unsupported" in refused
