"""Each recipe of docs/recipes.md runs from the page's own text, and prints what its comments say."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from commands import json_line
from processes import PATIENCE

PAGE = (Path(__file__).resolve().parents[2] / "docs/recipes.md").read_text()
RECIPES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


def blocks(text, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


@pytest.fixture
def shell(alluvium, tmp_path):
    """Runs a script in a folder that stands for /srv/feeds."""
    programs, feeds = tmp_path / "bin", tmp_path / "feeds"
    programs.mkdir()
    feeds.mkdir()
    (programs / "alluvium").symlink_to(alluvium.binary)

    def run(script, **options):
        return subprocess.run(
            ["sh", "-ec", script.replace("/srv/feeds", str(feeds))],
            cwd=feeds,
            env=alluvium.environment(PATH=f"{programs}:{os.environ['PATH']}"),
            text=True,
            timeout=PATIENCE,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )

    return run


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_prints_what_its_comments_say(shell, title):
    script = blocks(RECIPES[title], "sh")
    promised = re.findall(r"^# (.*)", script, re.MULTILINE)

    result = shell(script)

    assert result.returncode == 0, result.stderr
    assert promised
    assert result.stdout.splitlines()[-len(promised) :] == promised


def deliver(shell, name, record):
    script = rf"printf 'order_id,price\n{record}\n' > landing/{name}; echo rows=1 > landing/{name}.done"
    assert shell(script).returncode == 0


def test_the_crontab_line_prints_only_after_a_failure(shell):
    recipe = RECIPES["Airflow or cron"]
    command = blocks(recipe, "crontab").split(maxsplit=5)[5]
    shell(blocks(recipe, "sh"))

    deliver(shell, "good.csv", "3,1.00")
    assert shell(command, stderr=subprocess.STDOUT).stdout == ""

    deliver(shell, "bad.csv", "4,free")
    assert "bad.csv" in shell(command).stdout


def test_the_command_of_the_airflow_task_ends_with_the_counts(shell):
    recipe = RECIPES["Airflow or cron"]
    [command] = re.findall(r'bash_command="(.*?)"', blocks(recipe, "python"))
    shell(blocks(recipe, "sh"))
    deliver(shell, "good.csv", "3,1.00")

    # Airflow reads both outputs as one.
    result = shell(command, stderr=subprocess.STDOUT)

    assert json_line(result)["rows_written"] == 1
