import pytest

from redmr.master.schedule.state import JobState
from redmr.protocol.instructions import Fail, Publish
from redmr.protocol.wire import WorkerInfo
from tests.master.simulation import Worker, World, plan_of, simulate


def workers(count, **traits):
    return [Worker(WorkerInfo(f"w{n}", f"h{n}", f"z{n // 2}"), **(traits if n == 0 else {})) for n in range(count)]


def one_second(task, rng):
    return 1.0


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_no_fault_breaks_an_invariant(first):
    worlds = [simulate(seed) for seed in range(first, first + 100)]
    untroubled = [world for world in worlds if not (world.doomed or world.bad_records)]
    assert sum(isinstance(world.verdict, Publish) for world in untroubled) > 0.9 * len(untroubled) > 40
    assert {type(world.verdict) for world in worlds if world.bad_records} == {Publish, Fail}


def test_a_seed_replays():
    assert simulate(7).ledger.history == simulate(7).ledger.history


def test_the_simulation_notices_a_scheduler_that_forgets_to_start_over(monkeypatch):
    monkeypatch.setattr(JobState, "_start_over_after", lambda self, changed: None)
    with pytest.raises(AssertionError, match="read another"):
        for seed in range(400):
            simulate(seed)


def test_a_dead_workers_task_runs_elsewhere_within_seven_seconds_and_nothing_else_runs_again():
    world = World(plan_of([{}], 3, backups=False), workers(4), lambda task, rng: 1 if task.index != 2 else 9)
    world.after(3, world.kill, world.workers[2])
    assert world.run().tasks.attempts == 4
    assert world.ledger.history[-1].attempt.started - 3 < 7


def test_a_straggler_gets_a_backup_and_holds_up_nothing():
    with_backups, without = (
        World(plan_of([{}], 8, backups=on), workers(4, slowness=50), one_second).run() for on in (True, False)
    )
    assert (with_backups.tasks.backups, without.tasks.backups) == (1, 0)
    assert with_backups.elapsed < 5 and without.elapsed >= 50


@pytest.mark.parametrize("max_attempts", [1, 4])
def test_a_worker_that_fails_everything_is_set_aside_and_fails_no_job(max_attempts):
    world = World(plan_of([{}], 20, max_attempts), workers(2, broken=True), one_second)
    assert list(world.run().set_aside) == ["w0"] and isinstance(world.verdict, Publish)


def test_a_job_fails_when_no_worker_can_run_it():
    world = World(plan_of([{}], 20), [Worker(worker.info, broken=True) for worker in workers(3)], one_second)
    world.run(limit=10)
    assert isinstance(world.verdict, Fail)


def test_a_bug_is_not_tried_on_every_worker_of_a_large_fleet():
    world = World(plan_of([{}], 1, 1), [Worker(worker.info, broken=True) for worker in workers(50)], one_second)
    assert world.run(limit=10).tasks.attempts == 6


def test_a_split_goes_to_its_host_then_its_zone_then_anyone():
    world = World(plan_of([{}], 3, hosts=dict.fromkeys(range(3), ("h0",))), workers(3)[::-1], lambda task, rng: 10)
    assert world.run().locality == {"local": 1, "zone": 1, "remote": 1}
    assert [ended.attempt.worker for ended in world.ledger.history] == ["w0", "w1", "w2"]


def diamond():
    """Steps 1 and 2 read step 0, and step 3 reads both."""
    reads = ["files", {"step": "0"}, {"step": "0"}, [{"step": "1"}, {"step": "2"}]]
    return [{"name": str(step), "input": input} for step, input in enumerate(reads)]


def test_stages_that_do_not_need_each_other_run_side_by_side():
    world = World(plan_of(diamond(), 1), workers(2), one_second)
    world.run()
    started = {ended.attempt.task.step: ended.attempt.started for ended in world.ledger.history}
    assert started[0] < started[1] == started[2] < started[3]


def test_a_stages_files_stay_until_its_last_reader_is_done():
    world = World(plan_of(diamond(), 1, backups=False), workers(2), lambda task, rng: 1 + 4 * (task.step == 2))
    world.fault_rate, kept = 1e-12, []
    for time in (4, 6.6):
        world.after(time, lambda: kept.append({attempt.task.step for attempt in world.files}))
    world.run()
    assert kept == [{0, 1}, {1, 2}]
