"""/healthz, /readyz and /targets."""

import json
import urllib.error

from harness import eventually, fetch, freeze, leads, loopback


def status_of(address, page):
    try:
        fetch(f"http://{address}/{page}")
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None
    return 200


def test_probes_follow_redis_and_the_scheduler_and_the_leader_lists_the_workers(by_hand):
    redis = by_hand.redis()
    first, second = loopback(), loopback()
    leader = by_hand.scheduler(redis=redis.address, metrics_listen=first)
    eventually(lambda: leads(f"http://{first}/metrics"), "a leader")
    by_hand.dial(leader, by_hand.scheduler(redis=redis.address, metrics_listen=second))
    worker = by_hand.worker(name='a "b"').address
    for daemon in first, second, worker:
        eventually(lambda at=daemon: status_of(at, "readyz") == 200, f"{daemon} to be ready")
        assert (status_of(daemon, "healthz"), status_of(daemon, "other")) == (200, 404)
    assert json.loads(fetch(f"http://{first}/targets")) == [
        {"targets": [worker], "labels": {"__meta_stoker_node": 'a "b"'}}
    ]
    assert json.loads(fetch(f"http://{second}/targets")) == []

    freeze(redis.process.pid)
    for daemon in first, second, worker:
        eventually(lambda at=daemon: status_of(at, "readyz") == 503, f"{daemon} not to be ready")
        assert status_of(daemon, "healthz") == 200
    assert status_of(first, "targets") == 503
