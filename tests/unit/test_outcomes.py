"""How a runner names the end of its attempt."""

import pytest

from controller.protocol.outcomes import Facts, outcome
from controller.protocol.records import Outcome


@pytest.mark.parametrize("code", [0, 1, None])
@pytest.mark.parametrize("warned", [None, Outcome.CANCELLED, Outcome.PREEMPTED, Outcome.TIME_LIMIT, Outcome.HUNG])
def test_a_cancel_is_a_persons_unless_the_order_says_that_it_is_ctls(code, warned):
    facts = Facts(code, warned, scheduler=Outcome.CANCELLED)
    assert outcome(facts) is Outcome.CANCELLED
    assert outcome(facts._replace(we_cancelled=True)) is Outcome.STOPPED


def test_a_program_that_ends_before_ctls_cancel_arrives_keeps_its_outcome():
    assert outcome(Facts(0, we_cancelled=True)) is Outcome.SUCCEEDED
    assert outcome(Facts(1, we_cancelled=True)) is Outcome.ERROR
    assert outcome(Facts(0, Outcome.CANCELLED, Outcome.CANCELLED, True, we_cancelled=True)) is Outcome.SUCCEEDED
