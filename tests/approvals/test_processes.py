"""Real processes: racing for one approval, and dying between any two steps."""

import multiprocessing
import os
import signal
from itertools import count

import pytest
from click.testing import CliRunner

from airlock import Airlock
from airlock.cli import main
from airlock.stores import open_store
from tests.approvals.shop import ADA, BOSS, POLICY

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["airlock.guard", "airlock.policy.files", "tests.approvals.shop"])


@pytest.fixture
def url(shared_store_url):
    return shared_store_url


class Mortal:
    """A real store whose process is killed at its nth point: before or after any write."""

    def __init__(self, store, point):
        vars(self).update({name: getattr(store, name) for name in dir(store) if name[0] != "_"})
        self.points, self.point = count(), point
        self.reserve = self.around(store.reserve)

    def around(self, action):
        def step(*args, **kwargs):
            self.may_die()
            result = action(*args, **kwargs)
            self.may_die()
            return result

        return step

    def may_die(self):
        if next(self.points) == self.point:
            os.kill(os.getpid(), signal.SIGKILL)


def shop(folder, store, around=lambda action: action, **facts):
    guard = Airlock(policy=folder / "shop.yaml", store=store, audit=folder / "audit.jsonl")

    def pay(order):
        with open(folder / "ledger", "a") as ledger:
            print(order, file=ledger)

    guard.tool("refund", **facts)(lambda order, amount=200: around(pay)(order))
    return guard


def send(guard, order):
    with ADA:
        return guard.call("refund", {"order": order})


def round_trip(guard, order):
    if (response := send(guard, order)).code == "approval_required":
        guard.approvals.approve(response.approval_id, by=BOSS)
        response = send(guard, order)
    return response


def redeem(folder, url, environment, start):
    os.environ.update(environment)
    guard = shop(folder, url)
    start.wait(60)
    send(guard, "A1")


def die(folder, url, environment, point):
    os.environ.update(environment)
    store = Mortal(open_store(url), point)
    round_trip(shop(folder, store, store.around, once="order"), f"order-{point}")


def start(*args):
    process = processes.Process(target=args[0], args=(*args[1:3], dict(os.environ), args[3]))
    process.start()
    return process


def test_of_six_workers_one_redeems_the_approval(tmp_path, url):
    (tmp_path / "shop.yaml").write_text(POLICY)
    guard = shop(tmp_path, url)
    guard.approvals.approve(send(guard, "A1").approval_id, by=BOSS)
    barrier = processes.Barrier(6)
    for worker in [start(redeem, tmp_path, url, barrier) for _ in range(6)]:
        worker.join()
        assert worker.exitcode == 0
    assert (tmp_path / "ledger").read_text() == "A1\n"


def test_after_a_kill_between_any_two_steps_the_effect_happens_exactly_once(tmp_path, url):
    (tmp_path / "shop.yaml").write_text(POLICY)
    (ledger := tmp_path / "ledger").touch()
    guard, doubted = shop(tmp_path, url, once="order"), set()
    for point in count():
        worker, order = start(die, tmp_path, url, point), f"order-{point}"
        worker.join()
        if round_trip(guard, order).code == "in_doubt":
            (attempt,) = guard.approvals.in_doubt()
            doubted.add(happened := order in ledger.read_text().split())
            words = ["approvals", "resolve", attempt.id, "--store", url, "--workspace", "acme"]
            verdict = ["--happened" if happened else "--not-happened", "--reason", "the ledger"]
            assert CliRunner().invoke(main, words + verdict).exit_code == 0
        assert round_trip(guard, order).ok
        assert ledger.read_text().split().count(order) == 1
        if worker.exitcode == 0:
            break
        assert worker.exitcode == -signal.SIGKILL
    assert point >= 10 and doubted == {True, False}
    assert (
        CliRunner().invoke(main, ["audit", "verify", str(tmp_path / "audit.jsonl")]).exit_code == 0
    )
