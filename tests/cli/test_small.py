import pandas as pd
import pytest

import harvest


@pytest.fixture(scope="module")
def trained(command, examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    files = "--out", folder / "policy.json", "--indices", folder / "indices.json"
    return folder, command.json("small", "train", examples / "sites.csv", *files)


def test_the_example_gives_indices_and_a_policy_that_help(trained):
    folder, found = trained
    speed_up = {row["policy"]: row["speed_up"] for row in found["results"]}
    assert (
        speed_up["local"]
        == 1
        < speed_up["random"]
        < speed_up["learned"]
        < speed_up["best_possible"]
    )
    index, *columns = found["comparisons"]
    assert index["right"] > max(column["right"] for column in columns)
    assert list(harvest.load_policy(folder / "policy.json").rule.sites) == found["sites"]


def test_the_stored_files_score_the_held_out_rows_as_training_did(trained, examples):
    folder, found = trained
    held_out = pd.read_csv(examples / "sites.csv").query("pattern > 8")
    held_out["site"] = held_out["site"].str.upper()
    again = harvest.small.evaluate(held_out, folder / "indices.json", folder / "policy.json")
    assert again.summary()["results"] == found["results"]


def test_held_out_times_do_not_shape_what_is_learned(trained, examples):
    table = pd.read_csv(examples / "sites.csv")
    table.loc[table.pattern > 8, ["cpu", "completion"]] *= 7
    other = harvest.small.train(table)
    assert other.indices == harvest.load_policy(trained[0] / "indices.json")
    assert other.policy == harvest.load_policy(trained[0] / "policy.json")


def test_the_wrong_file_or_site_is_named(trained, examples):
    indices, policy = trained[0] / "indices.json", trained[0] / "policy.json"
    table = pd.read_csv(examples / "sites.csv")
    for arguments, message in [
        ((table, policy, policy), "policy.json holds no load indices"),
        ((table, indices, indices), "indices.json is no migration policy"),
        ((table.replace("server", "new"), indices, policy), "site new, which has no load index"),
        ((table.drop(columns="disk"), indices, policy), "no column 'disk'"),
    ]:
        with pytest.raises(harvest.InputError, match=message):
            harvest.small.evaluate(*arguments)


def test_bad_input_writes_nothing(command, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("site,job,cpu,completion\na,x,1,2\nb,x,1,never mind\n")
    files = "--out", tmp_path / "p.json", "--indices"
    assert "t.csv, line 3" in command.refusal("small", "train", table, *files, tmp_path / "i.json")
    assert "is an input" in command.refusal("small", "train", table, *files, table)
    assert list(tmp_path.iterdir()) == [table]
