"""Sends each planned request at its time, however many are still unanswered."""

from typing import Any

from gevent.pool import Group
from locust import FastHttpUser, task

from harvest.testbed.workloads.pacing import Pacer, follow_plan


class Clients(FastHttpUser):
    host = "http://127.0.0.1"
    concurrency = 8000
    # Longer than Nginx's own time-outs, so that its log has the last word.
    network_timeout = 200
    unanswered = 0

    @task
    def run_once(self) -> None:
        follow_plan(self, self.send)

    def send(self, plan: dict[str, Any], pacer: Pacer) -> dict[str, Any]:
        methods, urls = (plan[name].astype(str).tolist() for name in ("methods", "urls"))
        in_flight = Group()
        for step in pacer:
            in_flight.spawn(self.ask, methods[step], urls[step])
        in_flight.join()
        return {"sent": len(urls), "unanswered": self.unanswered}

    def ask(self, method: str, url: str) -> None:
        if not self.client.request(method, url, name="request").status_code:
            self.unanswered += 1
