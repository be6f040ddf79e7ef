"""mlpalg as a process: pipes, signals, full disks, and what it imports."""

import os
import pty
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import mlpalg
from mlpalg.cli.main import MODULES
from tests.nets import sample_network

MLPALG = [sys.executable, "-m", "mlpalg"]


@pytest.fixture(autouse=True)
def create_files(cli, rng):
    mlpalg.save(sample_network(rng, inputs=20_000, depth=1), "a.h5")
    Path("out.h5").write_text("old")


def assert_files_unchanged():
    assert sorted(os.listdir()) == ["a.h5", "out.h5"]  # noqa: PTH208
    assert Path("out.h5").read_text() == "old"


def run_mlpalg(*arguments, **options):
    return subprocess.run([*MLPALG, *arguments], **{"capture_output": True, "text": True} | options)


@pytest.mark.parametrize("command", MODULES)
def test_each_commands_help_has_an_example(cli, command):
    assert f"mlpalg {command} " in cli(command, "--help").stdout.partition("Example")[2]


def list_imported_modules(*arguments, **environment):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); import runpy; "
    script += "runpy.run_module('mlpalg', run_name='__main__')"
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, env=os.environ | environment
    )
    return result.stdout, set(result.stderr.split())


def test_help_and_completion_import_nothing_heavy():
    help_text, modules = list_imported_modules("--help")
    assert all(command in help_text for command in MODULES)
    completions, completion_modules = list_imported_modules(
        _MLPALG_COMPLETE="bash_complete", COMP_WORDS="mlpalg compo", COMP_CWORD="1"
    )
    assert sorted(completions.split()) == ["plain,component", "plain,compose"]
    assert "click" in modules and not {"numpy", "h5py", "pyarrow", "rich"} & (modules | completion_modules)


def test_surgery_imports_only_what_it_uses():
    _, modules = list_imported_modules("add", "a.h5", "a.h5", "-o", "out.h5")
    assert "h5py" in modules and not {"pyarrow", "rich", "onnx", "mlpalg.training"} & modules


@pytest.mark.parametrize("table", ["irregular.csv", "parts", "lists.parquet", "sheet.xlsx"])
def test_reading_and_writing_tables_does_not_import_pandas(rng, table):
    """Many functions of pyarrow import pandas where it is installed, which would double the time of a command."""
    mlpalg.save(sample_network(rng, inputs=2), "a.h5")
    frame = pl.DataFrame({"a": [0.5, 1.5], "b": [1, 2], "label": ["yes", None]})
    Path("irregular.csv").write_text("a,b,label,\n0.5,−1,yes,\n\n1.5, 2,,\n")
    frame.write_parquet("parts", partition_by="label")
    frame.select("label", x=pl.concat_list("a", "b")).write_parquet("lists.parquet")
    frame.write_excel("sheet.xlsx")
    output, modules = list_imported_modules("predict", "a.h5", table, "--keep", "label")
    assert len(output.splitlines()) == 3
    assert "pyarrow" in modules and "pandas" not in modules


def test_a_failure_upstream_fails_the_command_downstream():
    command = " ".join(MLPALG)
    result = subprocess.run(
        f"{command} complement no.h5 | {command} complement - -o out.h5", shell=True, capture_output=True
    )
    assert result.returncode == 1 and b"standard input: it is empty" in result.stderr
    assert_files_unchanged()


def test_a_closed_pipe_ends_quietly():
    with subprocess.Popen([*MLPALG, "complement", "a.h5"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_a_network_is_not_written_to_a_terminal():
    controller, terminal = pty.openpty()
    result = run_mlpalg("complement", "a.h5", capture_output=False, stdout=terminal, stderr=subprocess.PIPE)
    os.close(controller), os.close(terminal)
    assert result.returncode == 2 and "-o OUT" in result.stderr


def test_running_out_of_space_leaves_the_old_file():
    result = run_mlpalg(
        "complement",
        "a.h5",
        "-o",
        "out.h5",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99_999,) * 2),
    )
    assert (result.returncode, result.stderr) == (1, "Error: cannot write out.h5: File too large\n")
    assert_files_unchanged()


def reset_signal_handlers():
    """Undo SIG_IGN, which a child inherits from a test run in the background or under nohup."""
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)


def run_complement_script(script):
    arguments = [sys.executable, "-c", script, "complement", "a.h5", "-o", "out.h5"]
    return subprocess.run(arguments, capture_output=True, preexec_fn=reset_signal_handlers)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_in_the_middle_of_a_write_leaves_the_old_file(number):
    script = (
        f"import os; os.fsync = lambda _: os.kill(os.getpid(), {int(number)}); from mlpalg.cli.main import run; run()"
    )
    result = run_complement_script(script)
    assert result.returncode != 0 and b"Traceback" not in result.stderr
    assert Path("out.h5").read_text() == "old"
    if number != signal.SIGKILL:
        assert_files_unchanged()


def test_concurrent_writers_leave_one_whole_file():
    processes = [subprocess.Popen([*MLPALG, "complement", "a.h5", "-o", "out.h5"]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert mlpalg.load("out.h5") == ~mlpalg.load("a.h5")


def test_the_same_bytes_from_another_directory_and_hash_seed():
    for seed, path in enumerate(["a.h5", str(Path("a.h5").resolve())]):
        run_mlpalg(
            "expr",
            "a ^ ~a",
            f"a={path}",
            "-o",
            f"{seed}.h5",
            env=os.environ | {"PYTHONHASHSEED": str(seed)},
            check=True,
        )
    assert Path("0.h5").read_bytes() == Path("1.h5").read_bytes()


def test_truncated_hdf5_file_exits_with_code_1():
    Path("out.h5").write_bytes(Path("a.h5").read_bytes()[:3000])
    result = run_mlpalg("info", "out.h5")
    assert result.returncode == 1
    assert result.stderr.startswith("Error: out.h5: ") and result.stderr.count("\n") == 1


@pytest.mark.parametrize("arguments", [["info", "a.h5"], ["--help"]])
def test_pipe_without_reader_prints_no_traceback(arguments):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    result = run_mlpalg(*arguments, capture_output=False, stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)
    assert (result.returncode, result.stderr) == (1, "")


def run_shell(line):
    script = f'mlpalg() {{ {" ".join(MLPALG)} "$@"; }}; {line}'
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", ["--help", "info a.h5 --json", "complement a.h5"])
def test_standard_output_on_a_full_disk_is_one_line_of_error(command, unbuffered):
    result = run_shell(f"printf '%1000s' > log; ulimit -f 1; PYTHONUNBUFFERED={unbuffered} mlpalg {command} >> log")
    assert (result.returncode, result.stderr) == (1, "Error: File too large\n")


def test_closed_streams_count_as_the_null_device():
    assert run_shell("mlpalg complement a.h5 -o out.h5 >&- 2>&-").returncode == 0
    assert "it is empty" in run_shell("mlpalg info - <&-").stderr


def test_names_that_the_terminal_cannot_encode_are_escaped(rng):
    mlpalg.save(sample_network(rng, classes=["日本"]), "out.h5")
    assert r"\u65e5\u672c" in run_shell("PYTHONIOENCODING=latin-1 mlpalg info out.h5").stdout


def test_dev_stdout_adds_to_a_log():
    run_shell("mlpalg complement a.h5 -o /dev/stdout >> out.h5")
    assert Path("out.h5").read_bytes().startswith(b"old\x89HDF")


@pytest.mark.parametrize("target", ["new/", "new/out.h5"])
def test_a_missing_directory_is_an_error(cli, target):
    assert "directory" in cli("complement", "a.h5", "-o", target, code=1).stderr
    assert_files_unchanged()


def test_ctrl_c_ends_a_wait_for_more_of_a_large_table(rng):
    mlpalg.save(sample_network(rng, inputs=2), "a.h5")
    arguments = [*MLPALG, "predict", "a.h5", "-", "-o", "out.csv"]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=reset_signal_handlers
    ) as process:
        process.stdin.write(b"a,b\n" + b"0.123456789012345,1.123456789012345\n" * 500_000)
        process.stdin.flush()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
    assert_files_unchanged()
