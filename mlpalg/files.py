"""Atomic file replacement."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from mlpalg.errors import MlpalgError

PathLike = str | os.PathLike[str]


def get_descriptor(path: PathLike) -> int | None:
    """Return the file descriptor of this process that `path` names, such as 1 for /dev/stdout, or None."""
    if match := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", os.fspath(path)):
        return int(match[1])
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(os.fspath(path))


@contextmanager
def open_atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Open a stream whose contents replace `path` only if the block ends without an exception.

    A symbolic link is followed, an existing file keeps its permissions, and a device or pipe is written to directly.
    """
    target = Path(path)
    with _translate_write_errors(path), ExitStack() as cleanup:
        # Reopening a descriptor's file would truncate a log that the shell appends to.
        if (descriptor := get_descriptor(path)) is not None:
            yield cleanup.enter_context(os.fdopen(descriptor, "wb", closefd=False))
        elif target.exists() and not target.is_file():
            yield cleanup.enter_context(target.open("wb"))
        else:
            target = _resolve_target(path)
            temporary_path = _create_temporary_path(target, cleanup)
            with _open_replacement(temporary_path, target) as stream:
                yield stream
            temporary_path.replace(target)


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Replace several regular files together: after an exception, each has its previous content.

    No system call renames two files at once. All old files are moved away before any new one is moved in, so that
    SIGKILL between two renames can leave a file missing, but never an old file beside a new one.
    """
    with _translate_write_errors(" and ".join(map(str, contents))), ExitStack() as cleanup, ExitStack() as rollback:
        temporary_paths, backup_cleanup = {}, ExitStack()  # a backup stays if the rollback fails too
        for path, content in contents.items():
            target = _resolve_target(path)
            temporary_paths[target] = _create_temporary_path(target, cleanup)
            with _open_replacement(temporary_paths[target], target) as stream:
                stream.write(content)
        for target in filter(Path.exists, temporary_paths):
            backup_path = _create_temporary_path(target, backup_cleanup)
            rollback.callback(_restore_backup, backup_path, target)
            target.replace(backup_path)
        for target, temporary_path in temporary_paths.items():
            rollback.callback(target.unlink, missing_ok=True)
            temporary_path.replace(target)
        rollback.pop_all()
        cleanup.push(backup_cleanup)


def _restore_backup(backup_path: Path, target: Path) -> None:
    if backup_path.exists():
        backup_path.replace(target)


def _resolve_target(path: PathLike) -> Path:
    target = Path(path).resolve()
    if os.fspath(path).endswith(os.sep) or (target.exists() and not target.is_file()):
        raise OSError(f"{os.fspath(path)} is a directory or a special file")
    return target


def _create_temporary_path(target: Path, cleanup: ExitStack) -> Path:
    """Return an unused path that `cleanup` deletes. It is beside `target`: a rename cannot cross file systems."""
    path = target.with_name(f".mlpalg-{os.urandom(8).hex()}.tmp")
    cleanup.callback(path.unlink, missing_ok=True)
    return path


@contextmanager
def _open_replacement(temporary_path: Path, target: Path) -> Iterator[BinaryIO]:
    """Create `temporary_path` with the permissions of `target`, and flush it to disk at the end of the block."""
    with temporary_path.open("xb") as stream:
        if target.exists():
            temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def _translate_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MlpalgError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error
