"""Builds the servers' images and starts their supervisors, through docker-py."""

import io
import os
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import docker
import requests
from docker.errors import APIError, BuildError, DockerException
from docker.models.containers import Container

from harvest.core.cache import digest
from harvest.core.errors import RunError
from harvest.core.progress import task
from harvest.core.services import SERVICES
from harvest.lab.runtime.programs import SUPERVISOR

SERVERS = ("backends", "nginx", "redis")


def engine_problem() -> str | None:
    """Why containers cannot be used from here, if they cannot."""
    try:
        with closing(docker.from_env(timeout=10)) as client:
            info, local = client.info(), client.api.base_url == "http+docker://localhost"
    except (DockerException, requests.RequestException):
        return "No Docker engine answers. Start one, or use --runtime native."
    options = " ".join(info.get("SecurityOptions") or [])
    if not local or "Desktop" in info["OperatingSystem"] or "rootless" in options:
        return (
            "This Docker engine does not share the machine's loopback and users. "
            "Use `docker compose up`, or --runtime native."
        )
    return None


@contextmanager
def supervisors(sockets: Path, folder: Path) -> Iterator[None]:
    """Run the containers on the host's loopback, with `folder` mounted at its own path."""
    if problem := engine_problem():
        raise RunError(problem)
    with closing(docker.from_env()) as client, ExitStack() as stack:
        try:
            images = [_image(client, name) for name in SERVERS]
            for image in images:
                container = client.containers.create(
                    image,
                    auto_remove=True,
                    init=True,
                    network_mode="host",
                    userns_mode="host",
                    labels={"harvest.run": folder.name},
                    mounts=[
                        docker.types.Mount("/run/harvest", str(sockets), type="bind"),
                        docker.types.Mount(str(folder), str(folder), type="bind"),
                    ],
                )
                stack.callback(_remove, container)
                container.start()
        except (APIError, BuildError) as error:
            raise RunError(f"Docker could not build or start the servers: {error}") from None
        yield


def _remove(container: Container) -> None:
    # It removes itself once its supervisor is hung up on, and may be doing so now.
    with suppress(APIError):
        container.remove(force=True)
    with suppress(APIError):
        container.wait(condition="removed")


def _image(client: docker.DockerClient, name: str) -> str:
    files = {
        path: str(path.relative_to(SERVICES))
        for path in (SERVICES / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    } | {SUPERVISOR: "harness/harvest/lab/runtime/supervisor.py"}
    tag = f"harvest-{name}:{digest(files)}"
    if not client.images.list(tag):
        context = io.BytesIO()
        with tarfile.open(fileobj=context, mode="w", dereference=True) as archive:
            for path, place in files.items():
                archive.add(path, place)
        context.seek(0)
        with task(f"Building the {name} image"):
            client.images.build(
                fileobj=context,
                custom_context=True,
                dockerfile=f"{name}/Dockerfile",
                tag=tag,
                network_mode=os.environ.get("BUILD_NETWORK"),
                forcerm=True,
            )
    return tag
