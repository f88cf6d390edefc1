"""`imgcheck gate`, on plans that git gave and results written by hand."""

import json
from xml.etree import ElementTree

import pytest

CONFIG = "arches = ['x86_64', 'aarch64']\n[targets.app]\ndockerfile = 'Dockerfile'\n"
EARLY, LATE = "2026-01-01T10:00:00Z", "2026-01-01T10:00:00.5Z"
OUTAGE = {"blame": "transient", "kind": "network", "summary": "The mirror is down", "fix": "Wait."}


@pytest.fixture
def gate(repo, imgcheck, tmp_path):
    repo.commit({"imgcheck.toml": CONFIG, "Dockerfile": "FROM debian"})

    def judged(*runs, plan_with=(), options=()):
        """Each run has the ARM cell, with these fields. The other cell has passed."""
        plan = imgcheck.plan("--out", tmp_path, *plan_with)
        known = {"version": 1, "status": "passed", "plan": plan["id"], "commit": plan["event"]["head"]}
        x86, arm = (
            {"id": each["id"], "key": each["key"], "status": "passed"}
            for each in plan["cells"] or plan["skipped"]
        )
        for number, run in enumerate([{"cells": [x86]}, *runs]):
            path = tmp_path / "results" / str(number) / "results.json"
            path.parent.mkdir(parents=True)
            text = (
                run
                if isinstance(run, str)
                else json.dumps(known | {"cells": [arm | run.get("cell", {})]} | run)
            )
            path.write_text(text)
        return imgcheck(
            "gate", "--plan", tmp_path / "plan.json", tmp_path / "results", tmp_path / "absent", *options
        )

    return judged


def ended(status, time, **cell):
    return {"time": time, "cell": {"status": status, **cell}}


@pytest.mark.parametrize(
    ("runs", "code", "said"),
    [
        pytest.param([{}], 0, "2 passed", id="passed"),
        pytest.param([{"plan": None}], 0, "2 passed", id="built-without-the-plan"),
        pytest.param([{"commit": None}], 1, "it names no commit", id="no-commit"),
        pytest.param([], 1, "app-aarch64-default has no result", id="missing"),
        pytest.param([{"cell": {"key": "other"}}], 1, "app-aarch64-default has only a stale", id="other-key"),
        pytest.param([{"commit": "0" * 40}], 1, "for another commit", id="other-commit"),
        pytest.param([{"plan": "yesterday"}], 1, "followed another plan", id="other-plan"),
        pytest.param([ended("cancelled", EARLY)], 1, "app-aarch64-default was cancelled", id="cancelled"),
        pytest.param([ended("skipped", EARLY)], 1, "1 skipped", id="skipped"),
        pytest.param([ended("failed", EARLY, verdict=OUTAGE)], 3, "The mirror is down", id="outage"),
        pytest.param([ended("passed", LATE), ended("failed", EARLY)], 0, "2 passed", id="mended"),
        pytest.param([ended("failed", LATE), ended("passed", EARLY)], 1, "1 failed", id="failed-later"),
        pytest.param([ended("failed", EARLY), ended("passed", EARLY)], 1, "1 failed", id="tie"),
        pytest.param(
            [ended("failed", EARLY), ended("passed", LATE, key="x")], 1, "1 failed", id="stale-pass"
        ),
        pytest.param(['{"version": 1, "sta'], 1, "app-aarch64-default has no result", id="cut-short"),
        pytest.param([{}, ""], 1, "cannot read these results", id="unreadable-beside-a-pass"),
    ],
)
def test_a_cell_needs_a_fresh_pass_as_its_latest(gate, runs, code, said):
    ran = gate(*runs)
    assert (ran.code, said in ran.out) == (code, True), ran


def test_an_empty_plan_passes(gate):
    ran = gate("not JSON", plan_with=["--base=HEAD"])
    assert (ran.code, ran.out.startswith("Nothing to build")) == (0, True)


@pytest.mark.parametrize(
    ("end", "code"), [("success", 0), ("skipped", 0), ("failure", 1), ("cancelled", 1), ("", 1)]
)
def test_an_earlier_job_counts_too(gate, tmp_path, end, code):
    ran = gate(
        plan_with=["--base=HEAD"],
        options=[f"--job=tag={end}", "--format=json", "--junit", tmp_path / "j.xml"],
    )
    assert (ran.code, len(ran.json["problems"])) == (code, code)
    assert ElementTree.parse(tmp_path / "j.xml").getroot().get("errors") == str(code)


def test_without_a_plan_nothing_passes(imgcheck):
    assert "cannot read this plan" in imgcheck.refusal("gate", "--plan=absent.json")
    ran = imgcheck("gate", "--plan=absent.json", "--job=plan=failure")
    assert (ran.code, "the job plan ended as failure" in ran.err) == (1, True)


def test_a_rerun_has_the_same_plan_and_the_next_run_another(repo, imgcheck):
    repo.commit({"imgcheck.toml": CONFIG, "Dockerfile": "FROM debian"})
    first, again, other = (imgcheck.plan(env={"IMGCHECK_RUN": run})["id"] for run in "112")
    assert first == again != other
