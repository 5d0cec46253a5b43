"""Compiles a registry's Protobuf source text with the `protoc` of grpcio-tools.

It runs in a subprocess, because it reports errors on the standard error stream and may abort on a bad schema.
"""

import re
import subprocess
import sys
import tempfile
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2

from .registry import Schema
from .registry_http import RegistryAwayError

ROOT_FILE_NAME = "schema of the value.proto"  # no valid name of a reference has a space
_TIMEOUT = 60.0  # seconds
_MAX_NAME_LENGTH = 250
_RELATIVE_PATH = re.compile(r"[\w+@-][\w.+@-]*(/[\w+@-][\w.+@-]*)*", re.ASCII)
_CONFLUENT_FILES = ("confluent/meta.proto", "confluent/type/decimal.proto", "confluent/type/variant.proto")
_BUILT_IN_PACKAGES = {"google/": "google.", "confluent/": "confluent_kafka.schema_registry.confluent."}


class CompileError(Exception):
    """`protoc` does not accept the source text."""


def compile_schema(schema: Schema) -> list[Any]:
    """The descriptors of the schema's files, each after its imports. The schema's own is the last."""
    for name in schema.references:
        if len(name) > _MAX_NAME_LENGTH or not _RELATIVE_PATH.fullmatch(name):
            raise CompileError(f"the name of the reference {name!r} is not a relative path")
        if any(str(parent) in schema.references for parent in Path(name).parents):
            raise CompileError(f"the reference {name!r} has another reference as its directory")
    result = _run_protoc((*schema.references.items(), (ROOT_FILE_NAME, schema.text)))
    if isinstance(result, str):
        raise CompileError(result)
    return list(descriptor_pb2.FileDescriptorSet.FromString(result).file)


def load_built_in_file(name: str) -> Any:
    """The descriptor of one of Google's or Confluent's files, which no registry lists as references."""
    for prefix, package in _BUILT_IN_PACKAGES.items():
        if name.startswith(prefix):
            module_name = package + name.removeprefix(prefix).removesuffix(".proto").replace("/", ".") + "_pb2"
            file = descriptor_pb2.FileDescriptorProto.FromString(import_module(module_name).DESCRIPTOR.serialized_pb)
            file.name = name
            return file
    raise TypeError(f"it lacks {name}")


@lru_cache(maxsize=64)
def _run_protoc(sources: tuple[tuple[str, str], ...]) -> bytes | str:
    """A serialized `FileDescriptorSet`, or the first error. `sources` has the name and the text of each file."""
    if not find_spec("grpc_tools"):
        raise RegistryAwayError("a Protobuf schema needs grpcio-tools: pip install 'driftwell[protobuf]'")
    # -P keeps the working directory out of the module search path.
    command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--proto_path=sources"]
    google_directory = Path(import_module("google.type.money_pb2").__file__ or "").parents[1]
    command += [f"--proto_path=google={google_directory}", "--include_imports", "--descriptor_set_out=output"]
    try:
        with tempfile.TemporaryDirectory(prefix="driftwell-protoc-") as directory:
            for name, text in sources:
                path = Path(directory, "sources", name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text.encode())
            if any("confluent/" in text for _, text in sources):
                files = [load_built_in_file(name) for name in _CONFLUENT_FILES if name not in dict(sources)]
                Path(directory, "confluent").write_bytes(
                    descriptor_pb2.FileDescriptorSet(file=files).SerializeToString()
                )
                command.append("--descriptor_set_in=confluent")
            process = subprocess.run(
                [*command, ROOT_FILE_NAME],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT,
            )
            if process.returncode == 0:
                return Path(directory, "output").read_bytes()
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RegistryAwayError(f"protoc cannot be run in a temporary directory ({type(error).__name__})") from None
    lines = process.stderr.decode(errors="replace").splitlines()
    prefixes = tuple(f"{name}:" for name, _ in sources)
    for line in (line.removeprefix("sources/") for line in lines):
        if line.startswith(prefixes) and ": warning:" not in line:
            return line
    # No error names a source file, so the cause is the machine, such as a full disk or a lack of memory.
    raise RegistryAwayError(f"protoc ended with status {process.returncode}: {' '.join(lines[-1:])}")
