"""Images as OCI layouts: folders of blobs named by their digest."""

import hashlib
import json
import platform
import tarfile
from collections.abc import Container, Sequence
from io import BytesIO
from pathlib import Path
from typing import IO, Any

_MEDIA_TYPE = "application/vnd.oci.image"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def assemble(layout: Path, layers: Sequence[Path], config: dict[str, Any]) -> None:
    """Makes a layout of one image from uncompressed tar files, which it links to and does not copy."""
    blobs = layout / "blobs" / "sha256"
    blobs.mkdir(parents=True)

    def add(file: Path, kind: str) -> dict[str, Any]:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        (blobs / digest).symlink_to(file)
        return {"mediaType": f"{_MEDIA_TYPE}.{kind}", "digest": f"sha256:{digest}", "size": file.stat().st_size}

    def add_json(document: dict[str, Any], kind: str) -> dict[str, Any]:
        (layout / kind).write_text(json.dumps(document))
        return add(layout / kind, f"{kind}.v1+json")

    added = [add(layer, "layer.v1.tar") for layer in layers]
    image = {
        "architecture": _ARCHITECTURES[platform.machine()],
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in added]},
    }
    manifest = add_json({"schemaVersion": 2, "config": add_json(image, "config"), "layers": added}, "manifest")
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))


def write_archive(layout: Path, name: str, output: IO[bytes], *, omit: Container[str]) -> None:
    """Streams the newest image of a layout under `name`, without the layers whose digests the reader has."""

    def blob(descriptor: dict[str, Any]) -> str:
        return "blobs/" + descriptor["digest"].replace(":", "/")

    entry = json.loads((layout / "index.json").read_text())["manifests"][-1]
    manifest = json.loads((layout / blob(entry)).read_text())
    layers = [layer for layer in manifest["layers"] if layer["digest"] not in omit]
    documents = {
        "oci-layout": {"imageLayoutVersion": "1.0.0"},
        "index.json": {"schemaVersion": 2, "manifests": [{**entry, "annotations": {"io.containerd.image.name": name}}]},
    }
    with tarfile.open(fileobj=output, mode="w|", dereference=True, bufsize=1 << 20, copybufsize=1 << 20) as archive:
        for path, document in documents.items():
            content = json.dumps(document).encode()
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, BytesIO(content))
        for path in {blob(descriptor) for descriptor in [entry, manifest["config"], *layers]}:
            archive.add(layout / path, path)
