"""Usage: pack_wheel.py FOLDER WHEEL LEVEL

Zips a folder that is laid out as a wheel, at zlib's LEVEL, and adds the RECORD of its files.
"""

import base64
import hashlib
import stat
import sys
import zipfile
from pathlib import Path


def pack(folder: Path, wheel: Path, level: int) -> None:
    (metadata,) = folder.glob("*.dist-info")
    files = (file for file in folder.rglob("*") if file.is_file())
    record = ""
    with zipfile.ZipFile(wheel, "w") as archive:

        def add(name: str, contents: bytes, mode: int) -> None:
            # With no date and no umask, the same files make the same wheel.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(entry, contents, zipfile.ZIP_DEFLATED, level)

        for file in sorted(files, key=lambda file: (metadata in file.parents, file)):
            name, contents = file.relative_to(folder).as_posix(), file.read_bytes()
            add(name, contents, 0o755 if file.stat().st_mode & stat.S_IXUSR else 0o644)
            digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=")
            record += f"{name},sha256={digest.decode()},{len(contents)}\n"
        name = f"{metadata.name}/RECORD"
        add(name, f"{record}{name},,\n".encode(), 0o644)


if __name__ == "__main__":
    pack(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
