"""A run for one date is not started twice; backfill."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from tests.yard import wait_for

DATE = ("--date", "2031-05-04")
RUN = ("suite", "run", "s.yml", *DATE)
BACKFILL = ("suite", "backfill", "s.yml", *DATE)


def test_each_run_starts_once_for_a_date_and_channel(yard, suite, states, log):
    suite("""
        channels: [nightly, release]
        command: ./note {{run}} {{channel}} {{date}}; test {{run}} != bad
        entries: {a: {}, b: {needs: a}, bad: {}, c: {needs: bad}}
    """)
    yard.cli(*RUN, "--only", "a", "--only", "bad", code=1)
    assert "has run for 2031-05-04 already" in yard.cli(*RUN, "--only", "bad", code=1).err
    yard.cli(*RUN, "--only", "a")
    said = yard.cli(*RUN, code=1).err
    assert "left out" in said and "bad@nightly failed" in said
    assert states("s-nightly-2031-05-04-2") == {"b@nightly": "succeeded", "c@nightly": "skipped"}
    assert log() == [f"{name} nightly 2031-05-04" for name in ("a", "bad", "b")]
    yard.cli(*RUN, "--only", "a", "--channel", "release")
    yard.cli(*RUN, "--only", "a", "--again")
    assert log()[3:] == ["a release 2031-05-04", "a nightly 2031-05-04"]


def test_a_try_out_does_not_use_up_the_date_of_production(yard, suite, log, monkeypatch):
    suite("entries: {a: {command: ./note a}, b: {skip: not here}}")
    yard.cli(*RUN)
    monkeypatch.setenv("TRIALYARD_PRODUCTION", "1")
    for _ in range(2):
        yard.cli(*RUN, "--only", "b")  # as a scheduler's task, which is not to fail every night
        yard.cli(*RUN)
    monkeypatch.delenv("TRIALYARD_PRODUCTION")
    yard.cli(*BACKFILL)
    assert log() == ["a", "a"]


def test_of_two_started_together_one_runs_and_a_third_resumes_it(yard, suite, log):
    suite("""entries: {a: {command: './note a; until [ -e "$STAGE/gate" ]; do sleep 0.05; done'}}""")
    both = [yard.start(*RUN), yard.start(*RUN)]
    (loser,) = wait_for(lambda: [one for one in both if one.process.poll() is not None])
    assert "is running for 2031-05-04 already" in loser.finish(2)
    wait_for(log)
    for one in both:
        one.kill()
    yard.open()
    assert "goes on" in yard.cli(*RUN, "--set", "repeats=1").err
    assert log() == ["a"]
    assert [(row["id"], row["state"]) for row in yard.json("list", "--json")] == [("s-2031-05-04", "done")]


def test_a_backfill_goes_wave_by_wave_and_goes_on_after_a_failure(yard, suite, log):
    suite("""
        channels: [nightly, release]
        command: ./note {{entry}} {{channel}}
        backfill: {retries: 1}
        entries:
          late: {wave: 3}
          shaky: {wave: 2, channels: [nightly], command: './note shaky; test -e "$STAGE/gate"'}
          early: {}
    """)
    yard.cli(*RUN, "--only", "early", "--only", "shaky", code=1)
    yard.cli(*BACKFILL, code=1)
    assert log()[2:] == ["early release", "shaky", "shaky"]
    name = "s-backfill-2031-05-04"
    assert yard.trials(name)[-1]["reason"] == "needs wave 2, where shaky@nightly failed"
    yard.open()
    yard.cli(*BACKFILL)
    yard.cli(*BACKFILL)
    assert log()[5:] == ["shaky", "late nightly", "late release"]
    assert yard.json("status", name, "--json")["suite"].items() >= {"date": "2031-05-04", "backfill": True}.items()


def test_a_scheduled_night_runs_once_however_it_is_started(yard, suite, log, monkeypatch):
    # The zone is chosen so that its date does not change during the test.
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
    noon = datetime.now(ZoneInfo(zone)).replace(hour=12, minute=0)
    suite(f"schedule: {{cron: 0 12 * * *, timeZone: {zone}}}\nentries: {{a: {{command: ./note a}}}}")
    by_hand = ("suite", "run", "s.yml")
    by_cron = ("suite", "schedule", "s.yml", "--if-due", f"0 12 * * * {zone}", "--now", noon.isoformat())
    by_airflow = (*by_hand, "--only=a", "--date", noon.date().isoformat())
    monkeypatch.setenv("TRIALYARD_PRODUCTION", "1")
    started = [yard.start(*command) for command in (by_hand, by_hand, by_cron, by_airflow)]
    wait_for(lambda: all(one.process.poll() is not None for one in started))
    for command in (by_hand, by_cron, by_airflow):
        assert "not started again" in yard.cli(*command).err
    assert log() == ["a"]
    yard.cli(*by_hand, "--again")
    monkeypatch.delenv("TRIALYARD_PRODUCTION")
    yard.cli(*by_hand)
    assert log() == ["a"] * 3
