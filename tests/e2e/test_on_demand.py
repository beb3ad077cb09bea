"""Models that load at their first request, and leave when others need the room."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.e2e.harness import entry, refusal, run, wait_until, write_manifest
from tests.e2e.steps import embedder, embedding_of, scale
from tests.models.basic import Mlp
from tests.models.case import package
from tests.models.merging import Counter
from tests.models.sequences import Listener

pytestmark = pytest.mark.sanitized

ONE = np.float32([1])
ROOM_FOR_TWO = {"max_model_memory": "300MB"}
LISTENER = {"state": {"state.0": "h", "state.1": "c"}, "load": "on_demand"}


def heavy(name):
    return scale("Ballast", name, load="on_demand")


def loaded(server):
    return {
        one["name"] for one in server.fetch("/v2/overview")[1]["models"] if one["state"] == "ready"
    }


def loads(server, name, result="ok"):
    return server.metric("model_loads_total", name, result=result)


def test_an_idle_model_is_ready_and_no_probe_loads_it(serve):
    server = serve(heavy("a"))
    for path in ("/v2/models/a/ready", "/v2/health/ready", "/v2/models/a/stats", "/openapi.json"):
        assert server.fetch(path)[0] == 200
    assert server.fetch("/v2/repository/index", {})[1][0]["state"] == "READY"
    assert (server.listed(), server.metric("model_ready")) == ({("a", 1): "READY"}, 1)
    assert server.workers() == []


def test_every_way_to_ask_loads_it(serve, tmp_path):
    (folder := tmp_path / "embed").mkdir()
    write_manifest(folder, *embedder())
    names = ["call", "infer", "own", "metadata", "grpc", "signature", "triton"]
    embed = {"name": "embed", "path": str(folder), "load": "on_demand"}
    server = serve(embed, *(scale("twice", name, load="on_demand") for name in names))
    x = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}

    status, headers, body = server.exchange("/v2/models/call/call", {"x": [1]})
    assert (status, body, "load;dur=" in headers["Server-Timing"]) == (200, b'{"y":[2]}\n', True)
    assert server.fetch("/v2/models/infer/infer", {"inputs": [x]})[1]["outputs"][0]["data"] == [2]
    assert server.fetch("/models/own", {"x": [1]}) == (200, {"y": [2]})
    assert server.fetch("/v2/models/metadata")[1]["inputs"][0]["name"] == "x"
    assert server.model("grpc")(x=ONE)["y"] == [2]
    assert server.model("signature").signature().inputs[0].name == "x"
    with triton.InferenceServerClient(server.address) as client:
        assert client.get_model_config("triton").config.input[0].name == "x"
    reply = server.fetch("/v1/embeddings", {"model": "org/embed", "input": "a ferry"})[1]
    assert reply["data"][0]["embedding"] == pytest.approx(embedding_of("a ferry"), abs=1e-5)
    assert loaded(server) == {"embed", *names}


def test_requests_share_one_load_and_wait_only_until_their_deadlines(serve, tmp_path):
    server = serve(heavy("a"), scale("once"), env={"GATE": str(gate := tmp_path / "gate")})
    x = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
    with ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(server.model("a"), x=ONE) for _ in range(8)]
        assert refusal(server.client.model("a", timeout=0.2), x=ONE).startswith("DEADLINE_EXCEEDED")
        status, reply = server.fetch(
            "/v2/models/a/infer", {"inputs": [x], "parameters": {"timeout": 1000}}
        )
        assert (status, reply) == (
            504,
            {"error": "a: its time ran out while the model was loading"},
        )
        assert server.model("scale")(x=ONE)["y"] == [1]
        gate.touch()
    assert [reply.result()["y"] for reply in replies] == [[1]] * 8
    assert loads(server, "a") == 1


def test_a_server_that_stops_answers_those_who_wait(serve, tmp_path):
    server = serve(heavy("a"), env={"GATE": str(tmp_path / "never")})
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(server.fetch, "/models/a", {"x": [1]})
        wait_until(server.workers)
        assert server.stop() == 0
    assert reply.result()[0] == 503


def test_the_longest_idle_model_leaves_with_its_process_and_a_busy_one_stays(serve, tmp_path):
    release = tmp_path / "release"
    server = serve(*map(heavy, "abc"), server=ROOM_FOR_TWO, env={"RELEASE": str(release)})
    for name in "abac":
        server.model(name)(x=ONE)
    server.wait_for_log("is unloaded, to make room")
    assert (loaded(server), len(server.workers())) == ({"a", "c"}, 2)
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(server.model("a"), x=np.float32([-2]))
        server.wait_for_metric(1, "requests_in_flight", "a")
        for name in "cb":
            server.model(name)(x=ONE)
        server.wait_for_metric(1, "model_evictions_total", "c")
        release.touch()
        assert busy.result()["y"] == [-2]
    assert loaded(server) == {"a", "b"}
    assert 1e8 < server.metric("model_memory_bytes", "a") < 1.5e8


def test_no_request_fails_while_packages_take_turns(serve):
    names = [f"m{n}" for n in range(5)]
    models = [entry(Mlp, name=name, load="on_demand") for name in names]
    server = serve(*models, server={"max_model_memory": int(2.5 * package(Mlp).stat().st_size)})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: server.assert_matches_eager(Mlp, served_as=name), names * 3))
    wait_until(lambda: len(loaded(server)) <= 2)


def test_a_model_that_holds_state_stays(serve):
    sizes = [package(case).stat().st_size for case in (Listener, Counter, Mlp)]
    models = (
        entry(Listener, **LISTENER),
        entry(Counter, load="on_demand"),
        entry(Mlp, load="on_demand"),
    )
    server = serve(*models, server={"max_model_memory": sum(sizes) - 1})
    path, body = (
        "/v2/models/Listener/call?sequence_id=1",
        server.exchange("/v2/models/Listener/example")[2],
    )
    assert server.fetch(path + "&sequence_start", body)[0] == 200
    server.model(Counter).signature()
    server.assert_matches_eager(Mlp)
    wait_until(lambda: loaded(server) == {"Listener", "Counter"})
    assert server.fetch(path + "&sequence_end", body)[0] == 200
    server.assert_matches_eager(Mlp)
    wait_until(lambda: loaded(server) == {"Counter", "Mlp"})


def test_the_steps_of_a_stream_keep_their_order_across_a_load(serve):
    server = serve(
        entry(Listener, **LISTENER, batching={"max_queue": 4}),
        entry(Listener, name="twin", state=LISTENER["state"]),
    )
    example = server.fetch("/v2/models/twin/example")[1]
    replies = []
    with triton.InferenceServerClient(server.address) as client:
        client.start_stream(
            lambda result, error: replies.append(error or result.get_response().raw_output_contents)
        )
        for name in ("Listener", "twin"):
            for n in range(100):
                ((key, value),) = example.items()
                tensor = triton.InferInput(key, np.shape(value), "FP32")
                tensor.set_data_from_numpy(np.float32(value) * np.float32(n % 7))
                client.async_stream_infer(name, [tensor], sequence_id=1, sequence_start=n == 0)
        wait_until(lambda: len(replies) == 200)
    assert replies[:100] == replies[100:]


@pytest.mark.parametrize(
    ("function", "error", "logged"),
    [
        ("Unstartable", "failed to load", "no weights"),
        ("Ballast", "does not fit in max_model_memory", r"takes 1\d\d MiB"),
    ],
)
def test_a_model_that_cannot_load_says_so_and_is_not_tried_for_each_request(
    serve, function, error, logged
):
    server = serve(scale(function, load="on_demand"), server={"max_model_memory": "80MB"})
    for _ in range(5):
        assert error in refusal(server.model("scale"), x=ONE)
    server.wait_for_log(logged)
    assert loads(server, "scale") + loads(server, "scale", "failed") == 1
    assert (server.workers(), server.health()) == ([], (True, True))
    assert server.reload()
    assert error in refusal(server.model("scale"), x=ONE)
    assert loads(server, "scale") + loads(server, "scale", "failed") == 2


def test_a_reload_adds_changes_and_removes_idle_models(serve, tmp_path):
    server = serve(scale("once", load="on_demand"), heavy("a"))
    write_manifest(tmp_path, scale("twice", load="on_demand"), heavy("b"))
    assert server.reload()
    assert (set(server.listed()), server.workers()) == ({("scale", 1), ("b", 1)}, [])
    assert server.model("scale")(x=ONE)["y"] == [2]


@pytest.mark.parametrize("load", ["on_demand", None])
def test_a_model_whose_replacement_failed_is_not_evicted(serve, tmp_path, load):
    server = serve(*map(heavy, "abc"), server=ROOM_FOR_TWO)
    server.model("a")(x=ONE)
    write_manifest(
        tmp_path, scale("Unstartable", "a", load=load), *map(heavy, "bc"), server=ROOM_FOR_TWO
    )
    assert not server.reload()
    for name in "bca":
        assert server.model(name)(x=ONE)["y"] == [1]


def test_a_request_that_names_no_model_gets_the_same_answer_whatever_is_loaded(serve):
    server = serve(*embedder(), scale("once", load="on_demand"))
    for _ in range(2):
        assert "`model` is missing" in server.fetch("/embed", {"inputs": "a"})[1]["error"]
        server.model("scale")(x=ONE)


def test_mistakes_that_need_no_load_are_found_at_the_start(tmp_path):
    missing = {"name": "m", "path": "missing.pt2", "load": "on_demand"}
    assert (
        "missing.pt2"
        in run(
            "serve", write_manifest(tmp_path, missing), "--grpc-port=0", "--metrics-port=0"
        ).stderr
    )
    kept = write_manifest(tmp_path, {"name": "p", "steps": ["Mlp"]}, entry(Mlp, load="on_demand"))
    assert "a pipeline keeps this model loaded" in run("check", kept).stderr
