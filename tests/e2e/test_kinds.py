"""Models whose batch is not simply dim 0 of every tensor, and pads that win only sometimes."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.e2e.harness import assert_same, entry, inspect, load_error, refusal, run, wait_until
from tests.models import kinds, lengths, signatures
from tests.models.case import Call, eager, expected, package

pytestmark = pytest.mark.sanitized
OFFSETS = {"click_starts": {"offsets_into": "clicks"}, "tag_starts": {"offsets_into": "tags"}}


def models():
    return [
        entry(kinds.Bags, inputs=OFFSETS),
        entry(kinds.Candidates, batching={"max_delay": "1h"}),
    ]


def together(rows):
    """Batching that runs nothing until `rows` have arrived."""
    return {"max_delay": "1h", "max_batch_size": rows}


@pytest.mark.parametrize("declared", [{}, {"range": [0, 999]}])
def test_a_pad_that_beats_one_item_in_a_thousand_is_not_used(serve, declared):
    inputs = {"items": {"pad": 0, **declared}}
    server = serve(entry(kinds.Ranker, inputs=inputs, batching={"max_delay": "50ms"}))
    assert 'nothing is padded, since for some values, padding "items.1" changes' in server.log
    calls = [Call((), {"items": torch.full((1, length), 777)}) for length in (2, 3)]
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda call: server.model(kinds.Ranker)(**call.kwargs), calls)
    assert [reply.tolist() for reply in replies] == [[[-1, -1]]] * 2


def test_a_pad_that_never_wins_is_used(serve):
    inputs = {"items": {"pad": 0, "range": [0, 776]}}
    server = serve(entry(kinds.Ranker, inputs=inputs))
    assert '"items.1" is padded: no difference found with lengths from 2, 777 ids' in server.log
    # Padded, a request with fewer than k items would be answered with pads.
    one_item = eager(kinds.Ranker).call(1, 1)
    assert "must be 2..64" in refusal(server.model(kinds.Ranker), **one_item.kwargs)


def test_untied_dims_merge_where_they_are_equal_and_run_alone_elsewhere(serve):
    pads = {"query": {"pad": 0}, "weights": {"pad": 0}}
    server = serve(entry(kinds.TwoTowers, inputs=pads, batching=together(6)))
    server.assert_matches_eager(kinds.TwoTowers, rows=((2, 6, 5),))
    server.assert_matches_eager(kinds.TwoTowers, rows=((1, 4), (2, 5), (3, 6)))
    assert server.metric("batch_size_count", kinds.TwoTowers) == 2


def test_a_model_that_reads_past_uneven_inputs_is_right_for_the_valid_ones(serve):
    server = serve(entry(signatures.UnstatedRelation, batching={"max_delay": "20ms"}))
    pairs = [(torch.randn(2, x), torch.randn(2, y)) for x, y in ((9, 6), (6, 6), (4, 4), (5, 3))]
    with ThreadPoolExecutor() as pool:
        replies = list(
            pool.map(lambda pair: server.model(signatures.UnstatedRelation)(*pair), pairs)
        )
    assert_same(replies, [x[:, : y.shape[1]] + y for x, y in pairs])


def test_a_batch_on_another_axis_is_merged_and_split(serve):
    server = serve(entry(kinds.Decoder, batching=together(6)))
    server.assert_matches_eager(kinds.Decoder, rows=(1, 2, 3))
    assert server.metric("batch_size_count", kinds.Decoder) == 1
    server.assert_matches_eager(kinds.Decoder, rows=(72,))


def test_a_batch_after_the_time_is_found_and_its_time_is_padded(serve):
    inputs = {"input_0": {"pad": 0}}
    server = serve(entry(signatures.TimeMajor, inputs=inputs, batching=together(3)))
    inputs = [torch.randn(4, 1, 3), torch.randn(6, 2, 3)]
    with ThreadPoolExecutor() as pool:
        assert_same(
            list(pool.map(server.model(signatures.TimeMajor), inputs)),
            [x.cumsum(0) for x in inputs],
        )


def test_an_empty_input_is_served_once_the_manifest_asks(serve):
    empty = eager(kinds.Decoder).call(2, 0)
    error = refusal(serve(entry(kinds.Decoder)).model(kinds.Decoder), **empty.kwargs)
    assert 'add `dims: {"cache.2": [0, 63]}`' in error
    server = serve(entry(kinds.Decoder, dims={"cache.2": [0, 63]}, batching=together(6)))
    server.assert_matches_eager(kinds.Decoder, rows=((2, 0),))


def test_a_size_of_0_that_the_model_fails_at_fails_the_load(tmp_path):
    error = load_error(tmp_path, entry(kinds.Ranker, dims={"items.1": [0, 64]}))
    assert '`dims` allows 0 for "items.1", but at that size it fails' in error


def test_the_remedy_for_jagged_features_works_when_pasted(tmp_path):
    remedy = inspect(package(kinds.Bags))["batching"]["remedy"].split("\n", 1)[1]
    manifest = tmp_path / "pasted.yaml"
    manifest.write_text(f"models:\n  - name: bags\n    path: {package(kinds.Bags)}\n{remedy}")
    assert "requests are merged up to 64 rows" in run("check", manifest).stdout


def test_the_remedy_for_a_model_without_a_batch_works_when_pasted():
    remedy = inspect(package(lengths.StaticMasked))["batching"]["remedy"].split("\n", 1)[1]
    model = eager(lengths.StaticMasked)
    scope = {"torch": torch, "model": model, **model.call(2)._asdict()}
    exec(textwrap.dedent(remedy), scope)
    five_rows = model.call(5)
    assert_same(scope["program"].module()(**five_rows.kwargs), model(**five_rows.kwargs))


def test_jagged_features_share_a_batch_even_if_one_is_empty(serve):
    dims = {"tags.0": [0, 4096]}
    server = serve(entry(kinds.Bags, inputs=OFFSETS, dims=dims, batching=together(6)))
    server.assert_matches_eager(kinds.Bags, rows=(1, (2, 0), 3))
    assert server.metric("batch_size_count", kinds.Bags) == 1


def test_ids_that_come_first_are_not_taken_for_the_rows(serve):
    inputs = {"input_1": {"offsets_into": "input_0"}}
    server = serve(entry(kinds.OneBag, inputs=inputs, batching=together(6)))
    server.assert_matches_eager(kinds.OneBag, rows=(1, 2, 3))


def test_no_batch_holds_more_ids_than_the_model_takes(serve):
    server = serve(entry(kinds.Bags, inputs=OFFSETS, batching={"max_delay": "20ms"}))
    server.assert_matches_eager(kinds.Bags, rows=(7, 7, 7, 1, 30, 200))


@pytest.mark.parametrize(
    ("name", "at", "value"),
    [("click_starts", 0, 1), ("click_starts", 2, 0), ("click_starts", 2, 99), ("tag_starts", 3, 2)],
)
def test_offsets_that_would_reach_another_request_are_refused(server, name, at, value):
    inputs = eager(kinds.Bags).call(3).kwargs
    inputs[name][at] = value
    assert f'"{name}" holds {value} at [{at}]' in refusal(server.model(kinds.Bags), **inputs)


def test_one_against_many_is_split_and_never_merged(server):
    server.assert_matches_eager(kinds.Candidates, rows=(1, 2, 200))
    assert server.metric("batch_size_count", kinds.Candidates) == 1 + 1 + 4
    assert server.model(kinds.Candidates).signature().max_batch_size == 0


@pytest.mark.parametrize("case", [kinds.RareSum, kinds.RareBranch])
def test_a_value_of_the_whole_batch_ends_merging_although_no_probe_triggers_it(serve, case):
    server = serve(entry(case))
    assert "it computes a value from the whole batch" in server.log
    assert server.model(case).signature().max_batch_size == 0


def test_the_audit_stops_merging_once_real_requests_show_a_leak(serve):
    server = serve(entry(kinds.RareLeak, batching=together(2)))
    model = server.model(kinds.RareLeak)

    def send_pair_and_count(value, result):
        with ThreadPoolExecutor() as pool:
            list(pool.map(model, [torch.full((1, 4), value)] * 2))
        return server.metric("audits_total", kinds.RareLeak, result=result)

    wait_until(lambda: send_pair_and_count(1.0, "same"))
    assert server.metric("audits_total", kinds.RareLeak, result="different") == 0
    wait_until(lambda: send_pair_and_count(42.0, "different"))
    server.wait_for_log('the audit ran a request again alone, and output "output_0" differs')
    call = Call((torch.full((1, 4), 42.0),))
    assert_same(model(*call.args), expected(kinds.RareLeak, call))  # It waits for no other.
    assert "it has to run alone" in refusal(model, torch.ones(65, 4))
