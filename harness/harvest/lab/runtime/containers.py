"""The Docker runtime, which builds the servers' images and starts a supervisor in each."""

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
SECONDS_TO_ANSWER = 10
# What docker-py calls an engine that it reaches through a Unix socket.
LOCAL_ENGINE = "http+docker://localhost"
# The Dockerfiles copy the supervisor from its place in a checkout.
SUPERVISOR_IN_CHECKOUT = "harness/harvest/lab/runtime/supervisor.py"


def engine_problem() -> str | None:
    """Say why containers cannot be used from here, or return None if they can."""
    try:
        with closing(docker.from_env(timeout=SECONDS_TO_ANSWER)) as client:
            info = client.info()
            is_local = client.api.base_url == LOCAL_ENGINE
    except (DockerException, requests.RequestException):
        return "No Docker engine answers. Start one, or use --runtime native."
    is_desktop = "Desktop" in info["OperatingSystem"]
    is_rootless = any("rootless" in option for option in info.get("SecurityOptions") or [])
    if not is_local or is_desktop or is_rootless:
        return (
            "This Docker engine does not share the machine's loopback and users. "
            "Use `docker compose up`, or --runtime native."
        )
    return None


@contextmanager
def supervisors(sockets: Path, folder: Path) -> Iterator[None]:
    """Run a container for each server, whose supervisor listens in the folder `sockets`."""
    if problem := engine_problem():
        raise RunError(problem)
    with closing(docker.from_env()) as client, ExitStack() as stack:
        try:
            images = [_ensure_image(client, name) for name in SERVERS]
            for image in images:
                container = _create_container(client, image, sockets, folder)
                stack.callback(_remove, container)
                container.start()
        except (APIError, BuildError) as error:
            raise RunError(f"Docker could not build or start the servers: {error}") from None
        yield


def _create_container(
    client: docker.DockerClient, image: str, sockets: Path, folder: Path
) -> Container:
    """The container shares the host's loopback, and sees the run's folder at the same path."""
    return client.containers.create(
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


def _remove(container: Container) -> None:
    # It removes itself once its supervisor is hung up on, and may be doing so now.
    with suppress(APIError):
        container.remove(force=True)
    with suppress(APIError):
        container.wait(condition="removed")


def _ensure_image(client: docker.DockerClient, name: str) -> str:
    """Build a server's image unless one exists of the same files, and return its tag."""
    files = _image_files(name)
    tag = f"harvest-{name}:{digest(files)}"
    if not client.images.list(tag):
        with task(f"Building the {name} image"):
            client.images.build(
                fileobj=_build_context(files),
                custom_context=True,
                dockerfile=f"{name}/Dockerfile",
                tag=tag,
                network_mode=os.environ.get("BUILD_NETWORK"),
                forcerm=True,
            )
    return tag


def _image_files(name: str) -> dict[Path, str]:
    """Map each file that the image needs to the path by which its Dockerfile knows it."""
    files = {
        path: str(path.relative_to(SERVICES))
        for path in (SERVICES / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    files[SUPERVISOR] = SUPERVISOR_IN_CHECKOUT
    return files


def _build_context(files: dict[Path, str]) -> io.BytesIO:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w", dereference=True) as archive:
        for path, name_in_context in files.items():
            archive.add(path, name_in_context)
    context.seek(0)
    return context
