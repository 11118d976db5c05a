"""Jobs through crashes, freezes and stray messages, with real processes and signals."""

import signal
import time
from contextlib import suppress

import psutil
import pytest
from redis import Redis
from sqlalchemy import select, update

from tabkiln.sandbox import free_port
from tabkiln.storage import broker, leases
from tabkiln.storage.schema import jobs

from .deployments import (
    Deployment,
    create_database,
    eventually,
    family,
    is_alive,
    postgresql,
    redis,
    restart_postgresql,
    signal_all,
)
from .tables import ENDLESS, QUICK, assert_refused, blank, curve

# On one core its trials end one by one, so a test can act between the first and the last.
SEARCH = {
    "name": "m",
    "params": {"recipe": "plain", "epochs": 150},
    "search": {"method": "grid", "space": {"hidden": [[n] for n in range(8, 16)]}},
}


def job_state(api, job):
    return api.call("GET", f"/v1/jobs/{job}")


def assert_ended_once(api, job, attempt):
    state = api.wait(job)
    assert (state["status"], state["attempt"]) == ("succeeded", attempt), state
    assert api.call("GET", "/v1/models/m")["versions"] == [1]
    return state


def shelved(deployment, job):
    files = (deployment.settings.home / "store" / "shelves" / job).glob("*/[0-9]*.safetensors")
    return {file: file.stat().st_mtime_ns for file in files}


def test_a_killed_workers_job_goes_on_from_its_finished_trials(fresh):
    api = fresh.serve("--workers=1", cores=1)
    dataset = api.upload(curve())
    job = api.submit(dataset, "y", **SEARCH)
    eventually(lambda: len(shelved(fresh, job)) >= 5)
    signal_all(family(fresh.server)[1:], signal.SIGKILL)
    finished = shelved(fresh, job)
    assert len(finished) < 30
    later = eventually(lambda: len(files := shelved(fresh, job)) > len(finished) and files)
    assert finished.items() <= later.items()
    assert_ended_once(api, job, attempt=2)

    undisturbed = api.train(dataset, "y", **SEARCH)
    assert api.trials(job) == api.trials(undisturbed["job"])


def test_a_worker_frozen_past_its_lease_writes_nothing_when_it_wakes(fresh):
    api = fresh.serve("--workers=0")
    stale = fresh.start("worker", "--concurrency=1", cores=1)
    job = api.submit(api.upload(curve()), "y", **SEARCH)
    eventually(lambda: shelved(fresh, job))
    with fresh.database().write() as connection:  # so that it is not frozen holding a lock
        connection.execute(select(jobs).with_for_update())
        frozen = family(stale)
        signal_all(frozen, signal.SIGSTOP)
    fresh.callback(signal_all, frozen, signal.SIGCONT)
    successor = fresh.start("worker", "--concurrency=1")
    ended, trials = assert_ended_once(api, job, attempt=2), api.trials(job)

    successor.terminate()
    successor.wait()
    signal_all(frozen, signal.SIGCONT)
    api.train(api.upload(curve()), "y", params=QUICK)  # only the woken worker can have run this
    assert (assert_ended_once(api, job, attempt=2), api.trials(job)) == (ended, trials)


def test_a_stale_lease_cannot_write_while_its_successor_runs(fresh):
    api, database = fresh.serve("--workers=0"), fresh.database()
    job = api.submit(api.upload(curve()), "y")
    with database.write() as connection:
        stale = leases.claim(connection, seconds=60)
        assert leases.claim(connection, seconds=60) is None
        connection.execute(update(jobs).values(lease_ends=0))
    eventually(lambda: job_state(api, job)["status"] == "queued")
    with database.write() as connection:
        current = leases.claim(connection, seconds=60)
    for write in (lambda c: stale.renew(c, 0.5, []), lambda c: stale.succeed(c, {}), stale.crash):
        with pytest.raises(leases.LeaseLostError), database.write() as connection:
            write(connection)
    with database.write() as connection:
        current.succeed(connection, {"by": "current"})
    assert job_state(api, job)["result"] == {"by": "current"}


def test_messages_delivered_again_during_and_after_a_run_change_nothing(fresh):
    api, celery = fresh.serve(), broker.connect(fresh.settings)

    def deliver_again():
        with celery.connection_for_write() as connection:
            for _ in range(3):
                celery.send_task(broker.WAKE, connection=connection)
            queue = celery.amqp.queues[broker.QUEUE](connection.default_channel)
            eventually(lambda: queue.queue_declare().message_count == 0)

    job = api.submit(api.upload(curve()), "y", **SEARCH)
    eventually(lambda: job_state(api, job)["attempt"])
    deliver_again()
    ended = assert_ended_once(api, job, attempt=1)
    deliver_again()
    assert assert_ended_once(api, job, attempt=1) == ended


def test_a_job_that_keeps_being_killed_fails_and_says_why(tmp_path):
    with Deployment(tmp_path) as deployment:
        api = deployment.serve("--workers=1")
        job = api.submit(api.upload(curve()), "y", params=ENDLESS)
        [slot] = family(deployment.server)[0].children()
        while job_state(api, job)["finished_at"] is None:
            signal_all(slot.children(), signal.SIGKILL)  # as the kernel would, out of memory
            time.sleep(0.05)
        state = job_state(api, job)
        assert (state["status"], state["attempt"], state["error"]["code"]) == (
            "failed",
            3,
            "crashed",
        )
        assert "memory" in state["error"]["detail"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_server_leaves_no_process_and_loses_no_job(tmp_path, stop):
    with Deployment(tmp_path, lease_seconds=600) as deployment:
        api = deployment.serve("--workers=1")
        job = api.submit(api.upload(curve()), "y", params=ENDLESS)
        eventually(lambda: job_state(api, job)["progress"])
        processes = family(deployment.server)
        deployment.server.send_signal(stop)
        assert deployment.server.wait() == (0 if stop == signal.SIGTERM else -stop)
        eventually(lambda: not any(map(is_alive, processes)))
        api = deployment.serve("--workers=1")
        eventually(lambda: job_state(api, job)["attempt"] == 2)  # long before the lease would end
        assert job_state(api, job)["status"] == "running"


def test_a_job_is_accepted_while_redis_is_down_and_runs_when_it_is_back(tmp_path):
    port = free_port()
    with Deployment(tmp_path, broker_url=f"redis://127.0.0.1:{port}/0") as deployment:
        with redis(port):
            api = deployment.serve("--workers=1")
            dataset = api.upload(curve())
            api.train(dataset, "y", params=QUICK)
        job = api.submit(dataset, "y", name="m", params=QUICK)
        assert "broker" in deployment.run("check").stderr
        with redis(port):
            assert_ended_once(api, job, attempt=1)


@pytest.mark.parametrize("fault", ["flushed", "frozen"])
def test_predictions_go_on_and_jobs_end_whatever_befalls_redis(tmp_path, fault):
    port = free_port()
    with (
        redis(port) as server,
        Deployment(tmp_path, broker_url=f"redis://127.0.0.1:{port}/0") as deployment,
    ):
        api = deployment.serve("--workers=0")
        name = blank(api, "regression")
        if fault == "frozen":
            server.send_signal(signal.SIGSTOP)
        job = api.submit(api.upload(curve()), "y", name="m", params=QUICK)
        assert api.update(name, curve(5))["step"] == api.predict(name, curve(1))["step"] == 5
        server.send_signal(signal.SIGCONT)
        with Redis(port=port) as client:
            eventually(lambda: client.llen(broker.QUEUE))
            client.flushall()
        deployment.start("worker", "--concurrency=1")
        assert_ended_once(api, job, attempt=1)


def test_a_restart_of_postgresql_loses_no_job_and_no_update(tmp_path):
    with postgresql() as port:
        url = create_database(port)
        with Deployment(tmp_path, database_url=url, lease_seconds=2) as deployment:
            api = deployment.serve("--workers=1", cores=1)
            name, job = blank(api, "regression"), api.submit(api.upload(curve()), "y", **SEARCH)
            api.update(name, curve())
            before = api.predict(name, curve(5))
            eventually(lambda: shelved(deployment, job))
            restart_postgresql(url)

            def predict():
                reply = api.post(f"/v1/models/{name}/predict", content=curve(5).write_csv())
                assert reply.is_success or (reply.status_code, "retry-after" in reply.headers) == (
                    503,
                    True,
                )
                return reply.is_success and reply.json()

            assert eventually(predict) == before
            eventually(lambda: api.get(f"/v1/jobs/{job}").json()["status"] == "succeeded")
            assert api.call("GET", "/v1/models/m")["versions"] == [1]
            assert api.update(name, curve(1))["step"] == 601


def test_a_killed_api_process_is_replaced_and_none_outlives_the_server(tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.serve("--workers=0", "--processes=2")

        def processes():
            with suppress(psutil.Error):
                children = filter(is_alive, family(deployment.server)[1:])
                return {child for child in children if "spawn_main" in " ".join(child.cmdline())}
            return set()

        first = eventually(lambda: len(found := processes()) == 2 and found)
        signal_all([first.pop()], signal.SIGKILL)
        eventually(lambda: len(processes() - first) == 1 and len(processes()) == 2)
        everyone = family(deployment.server)
        deployment.server.kill()
        eventually(lambda: not any(map(is_alive, everyone)))


def test_a_full_disk_refuses_writes_and_loses_nothing(tmp_path):
    with Deployment(tmp_path) as deployment:
        api = deployment.serve("--workers=1")
        name, dataset = blank(api, "regression"), api.upload(curve(200_000))
        api.run("predict", model=name, dataset=api.upload(curve()))
        api.update(name, curve())
        before, (server, slot) = api.predict(name, curve(5)), family(deployment.server)
        deployment.database().give_back_space()
        for process, size in (server, 1000), (slot, 1_000_000):  # no file may grow past this
            process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))
        assert_refused(api.post("/v1/datasets", content=curve(99).write_csv()), 507, "full")
        refused = api.post(f"/v1/models/{name}/updates", json={"rows": curve(5).to_dicts()})
        assert_refused(refused, 503, "full")
        assert api.predict(name, curve(5)) == before
        server.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        assert api.update(name, curve(5))["step"] == 605
        job = api.wait(api.start("predict", model=name, dataset=dataset))
        assert job["error"]["code"] == "disk_full"


def test_free_workers_share_a_large_search_and_the_result_is_the_same(fresh):
    api = fresh.serve("--workers=0")
    first = fresh.start("worker", "--concurrency=1", cores=1)
    space = {"hidden": [[n, 64] for n in range(60, 68)]}
    spec = {
        "params": {"recipe": "plain", "epochs": 60},
        "search": {"method": "grid", "space": space},
    }
    dataset = api.upload(curve(3000))
    alone = api.train(dataset, "y", **spec)

    second = fresh.start("worker", "--concurrency=1", cores=3)  # which packs its stacks differently
    job = api.submit(dataset, "y", **spec)
    eventually(lambda: len(family(first)) > 2 and len(family(second)) > 2)  # both have lanes
    shared = api.wait(job)["result"]
    assert api.trials(job) == api.trials(alone["job"])
    checksums = {api.call("GET", f"/v1/models/{r['model']}")["checksum"] for r in (alone, shared)}
    assert len(checksums) == 1
