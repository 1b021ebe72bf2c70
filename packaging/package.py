"""Wraps a built Atlas as a wheel and as npm packages, and writes the MCP registry's server.json.

Usage: python3 packaging/package.py PROGRAM TARGET OWNER/REPOSITORY FOLDER
"""

import base64
import hashlib
import io
import json
import re
import sys
import tarfile
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NAME = "atlas-workflows"
MODULE = NAME.replace("-", "_")
MANIFEST = tomllib.loads((ROOT / "Cargo.toml").read_text(encoding="utf-8"))
VERSION: str = MANIFEST["workspace"]["package"]["version"]
DESCRIPTION: str = MANIFEST["package"]["description"]
README = (ROOT / "README.md").read_text(encoding="utf-8")


@dataclass(frozen=True)
class System:
    os: str
    cpu: str
    wheel_tag: str

    @property
    def npm_name(self) -> str:
        return f"{NAME}-{self.os}-{self.cpu}"


SYSTEMS = {
    "x86_64-unknown-linux-gnu": System("linux", "x64", "manylinux_2_{glibc}_x86_64"),
    "aarch64-apple-darwin": System("darwin", "arm64", "macosx_11_0_arm64"),
    "x86_64-pc-windows-msvc": System("win32", "x64", "win_amd64"),
}


def record_line(path: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(content)}\n"


def write_wheel(program: Path, system: System, server_name: str, folder: Path) -> None:
    """`atlas` is the program itself. The package's own name starts it too, since that is what uvx looks for."""
    binary = program.read_bytes()
    newest_glibc = max(map(int, re.findall(rb"GLIBC_2\.(\d+)", binary)), default=17)
    # A program with packed relocations names this in place of the glibc that introduced them.
    if b"GLIBC_ABI_DT_RELR" in binary:
        newest_glibc = max(newest_glibc, 36)
    tag = f"py3-none-{system.wheel_tag.format(glibc=newest_glibc)}"
    stem = f"{MODULE}-{VERSION}"
    script = f"{stem}.data/scripts/{program.name}"
    metadata = (
        f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\nSummary: {DESCRIPTION}\nRequires-Python: >=3.9\n"
        f"Description-Content-Type: text/markdown\n\n{README}\n<!-- mcp-name: {server_name} -->\n"
    )
    files = {
        f"{MODULE}.py": (ROOT / "packaging/launcher.py").read_bytes(),
        script: binary,
        f"{stem}.dist-info/METADATA": metadata.encode(),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nGenerator: atlas\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
        f"{stem}.dist-info/entry_points.txt": f"[console_scripts]\n{NAME} = {MODULE}:main\n".encode(),
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = ("".join(record_line(*file) for file in files.items()) + f"{record},,\n").encode()
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as wheel:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.create_system = 3
            entry.external_attr = (0o100755 if path == script else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)


def write_npm_package(name: str, fields: dict[str, object], programs: dict[str, bytes], folder: Path) -> None:
    manifest = {"name": name, "version": VERSION, "description": DESCRIPTION, **fields}
    files = {"package.json": json.dumps(manifest, indent=2).encode(), "README.md": README.encode(), **programs}
    with tarfile.open(folder / f"{name}-{VERSION}.tgz", "w:gz", compresslevel=6) as package:
        for path, content in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(content)
            entry.mode = 0o755 if path in programs else 0o644
            package.addfile(entry, io.BytesIO(content))


def write_npm_packages(program: Path, system: System, server_name: str, folder: Path) -> None:
    """npm installs only the optional dependency that suits the machine, and runs no script to do so."""
    write_npm_package(system.npm_name, {"os": [system.os], "cpu": [system.cpu]}, {program.name: program.read_bytes()}, folder)
    fields: dict[str, object] = {
        "mcpName": server_name,
        "bin": {"atlas": "launcher.cjs"},
        "engines": {"node": ">=18"},
        "optionalDependencies": {other.npm_name: VERSION for other in SYSTEMS.values()},
    }
    write_npm_package(NAME, fields, {"launcher.cjs": (ROOT / "packaging/launcher.cjs").read_bytes()}, folder)


def write_server_json(server_name: str, repository: str, folder: Path) -> None:
    arguments = [{"type": "positional", "value": "mcp"}, {"type": "positional", "value": "--brief"}]
    common = {"identifier": NAME, "version": VERSION, "transport": {"type": "stdio"}, "packageArguments": arguments}
    server = {
        "$schema": "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json",
        "name": server_name,
        "title": "Atlas",
        "description": DESCRIPTION,
        "version": VERSION,
        "repository": {"url": f"https://github.com/{repository}", "source": "github"},
        "packages": [{"registryType": kind, "runtimeHint": runner, **common} for kind, runner in (("npm", "npx"), ("pypi", "uvx"))],
    }
    (folder / "server.json").write_text(json.dumps(server, indent=2) + "\n", encoding="utf-8")


def main() -> None:
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    program, target, repository, folder = sys.argv[1:]
    if target not in SYSTEMS:
        sys.exit(f"There are packages only for: {', '.join(SYSTEMS)}")
    server_name = f"io.github.{repository}"
    write_wheel(Path(program), SYSTEMS[target], server_name, Path(folder))
    write_npm_packages(Path(program), SYSTEMS[target], server_name, Path(folder))
    write_server_json(server_name, repository, Path(folder))


if __name__ == "__main__":
    main()
