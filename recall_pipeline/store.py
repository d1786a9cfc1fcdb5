"""The output folder's layout, and writes that are all or nothing."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from filelock import FileLock

from recall_pipeline.errors import InputError, UnreadableFile

FORMAT_VERSION = 4
MAX_FOLDER_NAME = 200

T = TypeVar("T")


def _encodable(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return str(value) if isinstance(value, Path) else value.tolist()


def to_json(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=_encodable)


def digest(*parts: Any) -> str:
    """Return the SHA-256 hash of these values, which doesn't depend on the order of a mapping's keys."""
    return hashlib.sha256(msgspec.json.encode(parts, enc_hook=_encodable, order="deterministic")).hexdigest()


@lru_cache(maxsize=4096)
def _file_digest(path: Path, *_: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def parquet_files(folder: Path) -> list[Path]:
    """Return the Parquet files in and below a folder, sorted, without the working files that writers leave."""
    names = (
        file.relative_to(folder) for file in folder.rglob("*") if file.suffix.lower() == ".parquet" and file.is_file()
    )
    return sorted(folder / name for name in names if not any(part.startswith((".", "_")) for part in name.parts))


def file_digest(path: Path) -> str:
    """Return the hash of a file, or of a folder's Parquet files. Each is read again only once it is touched."""
    if path.is_dir():
        return digest([(file.relative_to(path).as_posix(), file_digest(file)) for file in parquet_files(path)])
    found = path.stat()
    return _file_digest(path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def folder_name(model_id: str) -> str:
    """Return one harmless path component for any id."""
    name = quote(model_id, safe="")
    if not name.strip("."):
        return name.replace(".", "%2E")
    if len(name) > MAX_FOLDER_NAME:
        return f"{name[: MAX_FOLDER_NAME - 17]}-{digest(model_id)[:16]}"
    return name


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes `path`'s place once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> Path:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())
    return path


def write_parquet(path: Path, frame: Any) -> Path:
    with replacing(path) as scratch:
        frame.to_parquet(scratch, index=False)
    return path


def write_users_frame(path: Path, frame: Any) -> Path:
    """Write a user's DataFrame so that it is read back alike: a named index as columns, and mixed cells as text."""
    table = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    return write_parquet(path, table.astype(dict.fromkeys(table.columns[table.dtypes == "object"], "string")))


def json_document(value: Any, **more: Any) -> str:
    document = {"format_version": FORMAT_VERSION, **msgspec.json.decode(to_json(value)), **more}
    return msgspec.json.format(to_json(document)).decode() + "\n"


def write_json(path: Path, value: Any, **more: Any) -> Path:
    return write_text(path, json_document(value, **more))


def require_known_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a later release. Upgrade recall-pipeline.")


def read_json(path: Path, kind: type[T]) -> T:
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict)
        require_known_format(path, document.pop("format_version", FORMAT_VERSION))
        return msgspec.convert(document, kind, dec_hook=lambda model, value: model.model_validate(value))
    except (OSError, msgspec.MsgspecError) as error:
        raise UnreadableFile(f"{path} cannot be read ({error}). Restore it, or run the study again.") from None


def read_json_if_any(path: Path, kind: type[T]) -> T | None:
    """Return the file's value, or None if it is missing or damaged. It is for what a run can make again."""
    try:
        return read_json(path, kind)
    except UnreadableFile:
        return None


def file_lock(path: Path, reentrant: bool = False) -> FileLock:
    """Return a lock that the operating system frees when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path, is_singleton=reentrant)


@dataclass(frozen=True)
class Store:
    """Results go under `root`. What is costly to make again goes under `cache`."""

    root: Path
    cache: Path

    @classmethod
    def at(cls, out: Path | str, trial: bool = False) -> "Store":
        out = Path(out).resolve()
        return cls(out / "trial" if trial else out, out / "cache")

    @property
    def is_trial(self) -> bool:
        return self.root != self.cache.parent

    def folder(self, model_id: str | None) -> Path:
        """Return the folder of a model's own files, or with None that of the files that all models share."""
        return self.root / "inputs" if model_id is None else self.root / "models" / folder_name(model_id)

    def lock(self, name: str, reentrant: bool = False) -> FileLock:
        return file_lock(self.cache / "locks" / f"{digest(name)[:32]}.lock", reentrant)

    def command_lock(self) -> FileLock:
        """Return the lock that is held while `run`, `audit` or update_study writes to the folder."""
        return self.lock(f"command {self.is_trial}", reentrant=True)

    @contextmanager
    def locks(self, names: Iterable[str]) -> Iterator[None]:
        with ExitStack() as held:
            for name in names:
                held.enter_context(self.lock(name))
            yield

    def planted(self, recipe_digest: str) -> Path:
        return self.cache / "planted" / recipe_digest[:32]

    def spending(self, budget_id: str) -> Path:
        return self.cache / "spending" / folder_name(budget_id)

    @property
    def dagster_home(self) -> Path:
        return self.root / ".dagster"

    @property
    def ledger(self) -> Path:
        return self.root / "ledger" / "ledger.jsonl"

    @property
    def trials(self) -> Path:
        return self.root / "trials.json"

    @property
    def discovered(self) -> Path:
        return self.cache.parent / "discovered.json"
