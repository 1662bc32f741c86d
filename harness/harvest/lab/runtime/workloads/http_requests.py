"""Sends each planned request at its time, however many are still unanswered."""

from functools import partial
from typing import Any

from gevent.pool import Group
from locust import FastHttpUser, task

from harvest.lab.runtime.workloads.pacing import Pacer
from harvest.lab.runtime.workloads.plans import Send, follow_plan


class Clients(FastHttpUser):
    host = "http://127.0.0.1"
    concurrency = 8000
    # Longer than Nginx's own time-outs, so that its log has the last word.
    network_timeout = 200
    unanswered = 0

    @task
    def run_once(self) -> None:
        follow_plan(self, self.prepare)

    def prepare(self, plan: dict[str, Any]) -> Send:
        return partial(
            self.send, *(plan[name].astype(str).tolist() for name in ("methods", "urls"))
        )

    def send(self, methods: list[str], urls: list[str], pacer: Pacer) -> dict[str, Any]:
        in_flight = Group()
        for step in pacer:
            in_flight.spawn(self.ask, methods[step], urls[step])
        in_flight.join()
        return {"sent": len(pacer.steps), "unanswered": self.unanswered}

    def ask(self, method: str, url: str) -> None:
        if not self.client.request(method, url, name="request").status_code:
            self.unanswered += 1
