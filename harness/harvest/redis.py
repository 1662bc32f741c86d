"""The public API for Redis."""

from harvest.deploy.redis_capture import capture
from harvest.deploy.redis_module import deploy, export

__all__ = ["capture", "deploy", "export"]
