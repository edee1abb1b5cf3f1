from concurrent.futures import ThreadPoolExecutor

import pytest

from opverify.errors import LimitExceeded
from opverify.workers.budget import Budget, Claim
from opverify.workers.failures import Busy
from tests.api.serving import eventually


def test_a_claim_may_reach_the_total_but_not_pass_it():
    budget, claim = Budget(100, patience=60), Claim()
    budget.grow(claim, 100)
    with pytest.raises(LimitExceeded):
        budget.grow(claim, 1)


def test_patience_runs_out():
    budget = Budget(100, patience=0.01)
    budget.grow(Claim(), 60)
    with pytest.raises(Busy):
        budget.grow(Claim(), 60)


def test_a_large_claim_waits_and_lets_a_small_one_by():
    budget, first, large, small = Budget(100, patience=60), Claim(), Claim(), Claim()
    budget.grow(first, 60)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(budget.grow, large, 60)
        eventually(lambda: large.wanted)
        budget.grow(small, 10)
        assert large.held == 0
        budget.release(first)
        waiting.result()
    assert large.held == 60


def test_of_two_claims_that_block_each_other_the_smaller_gives_up():
    budget, larger, smaller = Budget(100, patience=600), Claim(), Claim()
    budget.grow(larger, 50)
    budget.grow(smaller, 40)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(budget.grow, larger, 30)
        with pytest.raises(Busy):
            budget.grow(smaller, 30)
        budget.release(smaller)
        waiting.result()
    assert larger.held == 80
