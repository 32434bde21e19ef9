import math

import pytest

from orchestrator.errors import InputError
from orchestrator.importing.csv_runs import read_csv_runs

CLEAN = "model,lr,seed,acc,tokens\nvit,0.001,0,0.9,1200\nvit,0.001,1,,1300.5\ncnn,0.1,0,0.75,900\n"
WANDB = """\
"Name","State","Notes","User","Tags","Created","Runtime","Sweep","lr","amp","val/acc","_wandb"
"sunny-3","finished","-","","a, b","2025-03-01T10:00:00.000Z","61","","1e-05","true","0.9",""
"misty-2","crashed","-","","","2025-03-01T09:00:00.000Z","5","","0.1","true","0.99",""
"brisk-1","finished","-","","","2025-03-01T08:00:00.000Z","60","","0.00001","true","NaN",""
"""


@pytest.fixture
def read(tmp_path):
    def read(text, params=("model", "lr"), **columns):
        (tmp_path / "runs.csv").write_bytes(text.encode())
        return read_csv_runs(tmp_path / "runs.csv", "runs", params, **columns)

    return read


def numbers(imported):
    joined = imported.cells.join(imported.metrics, on="cell", maintain_order="left_right")
    return joined.select("^param.*$", "seed", "step", "name", "value").rows()


def test_each_row_is_a_run_and_the_other_columns_are_metrics(read):
    assert numbers(read(CLEAN)) == [
        ('"vit"', "0.001", 0, None, "acc", 0.9),
        ('"vit"', "0.001", 0, None, "tokens", 1200),
        ('"vit"', "0.001", 1, None, "tokens", 1300.5),
        ('"cnn"', "0.1", 0, None, "acc", 0.75),
        ('"cnn"', "0.1", 0, None, "tokens", 900),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1300,5", "1.300,5"),
        CLEAN.replace("model,lr,seed", " Model , LR,Seed"),
        "Runs of last year,,,,\n\nExported in May\n" + CLEAN.replace("\ncnn", "\n,,,,\n\ncnn"),
        CLEAN.replace("1,,", "1,-,").replace("0.9", "90%").replace("0.001,1", "1E-3,1.0"),
        CLEAN.replace("1200", '"1,200"') + "Total,,,1.65,3400.5\nSource: our cluster\n",
        "".join(f"{i or ''},{line},\n" for i, line in enumerate(CLEAN.splitlines())),
        CLEAN + CLEAN,
        CLEAN.replace("vit,0.001,1", "ViT,0.001,1"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_cells(read, text):
    clean, saved = read(CLEAN), read(text)
    assert saved.cells.equals(clean.cells) and saved.metrics.equals(clean.metrics)


def test_wandbs_export_is_read_as_it_is_and_its_crashed_run_gives_no_number(read):
    imported = read(WANDB, ["lr", "amp"], seed="Name")
    assert imported.left_out == ("line 3: its state is crashed",)
    assert imported.cells["group"].n_unique() == 2
    assert set(imported.metrics["name"]) == {"val/acc"}
    first, second = imported.metrics.filter(name="val/acc")["value"]
    assert first == 0.9 and math.isnan(second)


def test_rows_that_sum_up_the_seeds_are_no_seeds(read):
    imported = read("lr,seed,acc\n1,7,0.7\n1,8,0.8\n1,mean,0.75\n1,± 1 s.d.,0.07\n", ["lr"])
    assert imported.cells["seed"].to_list() == [7, 8] and len(imported.left_out) == 2


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["64,128", "30,6"], ['"64,128"', '"30,6"']),
        (["0,1", "0,1,2"], ['"0,1"', '"0,1,2"']),
        (["64,128", "1,000"], ["64128", "1000"]),
    ],
)
def test_a_parameters_list_stays_text(read, texts, values):
    imported = read("x,acc\n" + "".join(f'"{text}",0.5\n' for text in texts), ["x"])
    assert imported.cells["param.x"].to_list() == values


def test_rows_of_one_run_make_its_curve_in_any_order(read):
    imported = read("lr,epoch,loss\n1,2,0.2\n1,1,0.5\n2,1,0.6\n", ["lr"], step="epoch")
    assert [(row[0], row[2], row[4]) for row in numbers(imported)] == [
        ("1", 1, 0.5),
        ("1", 2, 0.2),
        ("2", 1, 0.6),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        (CLEAN.replace("model", "modle"), 'no column "model" for --params; did you mean "modle"'),
        ("model,lr,wd,acc\na,1,0,0.5\na,1,1,0.6\n", "lines 2 and 3 .* differ in wd, acc.*--seed"),
        ("model,lr,epoch,acc\na,1,0,0.5\na,1,1,0.6\n", "give --step epoch"),
        ('model,lr,n\na,1,"1,234"\n', 'line 2: "1,234" in the column n could mean 1.234 or 1234'),
        ("model;lr;n\na;0,1;1.234\n", '"1.234" in the column n could mean'),
        (CLEAN.replace("0.75", "0.7S"), 'line 4: "0.7S" is no number'),
        (CLEAN.replace("0.75", "0,75"), "line 4 has 6 fields, and the header 5"),
        (CLEAN.replace("0.1,0,", "0.1,,"), "line 4 has no seed"),
        ("model,lr,acc\na,1,85%\nb,1,84\n", "line 3: 84 has no %"),
        ("model,lr,acc\na,3.1,1\nb,3.10,2\n", "both 3.10 and 3.1"),
        ("model,lr,acc,acc\na,1,2,3\n", 'two columns "acc"'),
        ("model,lr,note\na,1,fine\n", "no column is left that holds numbers"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_line(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
