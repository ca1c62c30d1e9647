import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from lgcn_dist.sampling.schedule import Position, Schedule


def step(schedule, position):
    return [schedule.examples_at(position, rank) for rank in range(schedule.workers)]


@given(
    examples=st.integers(1, 300),
    batch_size=st.integers(1, 64),
    workers=st.lists(st.integers(1, 5), min_size=1),
)
@example(examples=4097, batch_size=1024, workers=[4])
def test_each_example_is_seen_once_an_epoch_even_if_the_workers_change(examples, batch_size, workers):
    position, seen = Position(), []
    while position.epoch == 0:
        schedule = Schedule(0, examples, batch_size, workers[position.step % len(workers)])
        seen += step(schedule, position)
        position = schedule.after(position)
    assert sorted(np.concatenate(seen)) == list(range(examples))
    assert max(map(len, seen)) <= batch_size
    assert position.consumed == 0


def test_epochs_and_seeds_shuffle_differently():
    firsts = [
        step(Schedule(seed, 1000, 10, 1), Position(epoch=epoch))[0] for seed in (0, 1) for epoch in (0, 1)
    ]
    assert len(set(map(tuple, firsts))) == 4


def test_a_rank_gets_mostly_the_examples_of_its_own_shards():
    for rank, examples in enumerate(step(Schedule(0, 100_000, 1000, 4), Position())):
        assert np.mean(examples // 25_000 == rank) > 0.9
