import numpy as np
import pytest
from attention_cases import Case

import kestrelc
from benchmarks.attacks import ATTACKS, STEPS, Campaign

# Promises; calibration; and scores so wide that one inverse will not do.
CASES = {
    "promised": Case(t=5, s=5, kv=3, d=16, dv=16),
    "calibrated": Case(t=8, s=8, g=2, d=16, dv=16, spread=6.0),
    "wide": Case(t=8, s=8, d=16, dv=16, spread=60.0),
}


def compiled(case, **options):
    samples = case.draw(np.random.default_rng(1), 128)
    calibrate = samples if case.spread else None
    return kestrelc.compile_source(case.source, calibrate, insecure=True, **options), samples


@pytest.mark.parametrize("name", CASES)
def test_no_attack_gets_a_wrong_answer_accepted(name):
    program, samples = compiled(CASES[name])
    campaign = Campaign(program, "sim")
    campaign.run(samples, 4 * STEPS * len(ATTACKS))
    assert max(campaign.worst.values()) <= program.plan["predicted_error"]
    assert 0.2 < campaign.refused.total() / campaign.attempts.total() < 0.8


def test_attacks_fail_under_real_encryption():
    program, samples = compiled(Case(d=4, dv=2, spread=4.0))
    campaign = Campaign(program, None)
    campaign.run(samples, 4 * STEPS)
    assert max(campaign.worst.values()) <= program.plan["predicted_error"]
    assert campaign.refused.total() > 10


def test_the_same_attacks_succeed_without_the_guard():
    program, samples = compiled(CASES["calibrated"], guard=False)
    campaign = Campaign(program, "sim")
    campaign.run(samples, STEPS * 2)
    assert max(campaign.worst.values()) > 1


def test_wide_scores_take_rounds_and_no_bootstrap():
    plan = compiled(CASES["wide"])[0].plan
    assert plan["approximations"][0]["rounds"] >= 1
    assert plan["bootstraps"] == 0


def test_refusal_names_the_value_its_place_and_the_remedy():
    case = CASES["calibrated"]
    program, samples = compiled(case)
    arrays = {name: x[0].copy() for name, x in samples.items()}
    # Query head 3 is kv = 1, g = 1. Both vectors stay within their own ranges.
    arrays["q"][3, 6], arrays["k"][1, 3] = 6.0, 1.0
    with pytest.raises(kestrelc.OutOfRangeError) as refusal:
        program.run(arrays, "sim")
    for expected in ("score", "head g=1", "head kv=1", "row t=6", "--calibrate"):
        assert expected in str(refusal.value)


def test_a_score_at_the_very_end_of_its_promise_is_accepted():
    case = Case(d=4, mask="none")
    program, _ = compiled(case)
    for sign in (1, -1):
        arrays = {"q": np.full((2, 4, 4), sign), "k": np.ones((2, 4, 4)), "v": np.ones((2, 4, 4))}
        assert np.abs(program.run(arrays, "sim")["out"] - 1).max() <= 1e-3


def test_calibration_reports_its_refusals_and_says_when_samples_are_few():
    case = CASES["calibrated"]
    program, samples = compiled(case)
    held_out = program.check(case.draw(np.random.default_rng(2), 200))
    assert held_out.refused <= 6
    assert program.plan["calibration"]["estimated_refusal_rate"] <= 0.05
    assert not program.plan["warnings"]
    few = kestrelc.compile_source(case.source, {key: x[:5] for key, x in samples.items()})
    assert "too few" in few.plan["warnings"][0]


def test_margin_widens_the_intervals():
    narrow, wide = (compiled(CASES["calibrated"], margin=m)[0].plan for m in (0.0, 0.4))
    for a, b in zip(narrow["approximations"], wide["approximations"], strict=True):
        assert b["margin"] > a["margin"] + 0.2
