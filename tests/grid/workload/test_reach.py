import pytest

PARTS = """
import math

SCALE = 2
UNUSED = 3

def used(x): return SCALE * x
def other(x): return 111
class Net: size = 222
"""


def reached(project, train, parts=PARTS, runs="workload: train.py:train"):
    project.write("train.py", train)
    project.write("parts.py", parts)
    return project.expand(runs).description.workload.reached


TRAIN = "from parts import used\ndef train(): return used(1)\n"


@pytest.mark.parametrize(
    ("train", "parts"),
    [
        (TRAIN, PARTS.replace("111", "0").replace("222", "0").replace("3", "4")),
        (TRAIN + "import json\ndef plot(): print(json.dumps(1))", PARTS),
        (TRAIN.replace("import used", "import used, other") + "def plot(): other(1)", PARTS),
        (TRAIN + "if __name__ == '__main__':\n    print(train())", PARTS),
        (TRAIN, PARTS + "import functools\n@functools.cache\ndef more(): return print(1)"),
    ],
)
def test_an_edit_to_what_is_never_reached_does_not_count(project, train, parts):
    assert reached(project, train, parts) == reached(project, TRAIN) is not None


@pytest.mark.parametrize(
    ("train", "old"),
    [
        (TRAIN, "2\n"),
        (TRAIN, "math"),
        ("from parts import other as f\ndef train(): return f(1)", "111"),
        ("from parts import *\ndef train(f=other): return f(1)", "111"),
        ("import parts\ndef train(): return parts.other(1)", "111"),
        ("import parts as p\ndef train(name=''): return getattr(p, name)(1)", "111"),
        ("import parts\ndef train(name=''): return parts.__dict__[name](1)", "111"),
        ("from parts import *\ndef train(name=''): return globals()[name](1)", "111"),
        ("from parts import *\ndef train(name=''): return eval(name)", "111"),
        ("from parts import *\nALL = vars()\ndef train(name=''): return ALL[name]", "111"),
        ("import parts, sys\ndef train(name=''): return vars(sys.modules[name])", "111"),
        ("import parts\ndef train(): return make('parts:Net')", "222"),
        ("import parts, pickle\ndef train(file=''): return pickle.load(file)", "222"),
        ("from parts import Net\ndef train(): return 1", "222"),
        ("import parts\nALL = []\n@ALL.append\ndef f(): parts.other(1)\ndef train(): 0", "111"),
        ("import parts\ndef f(x=parts.other(1)): 0\ndef train(): 0", "111"),
        (
            "import parts, subprocess\ndef train(): subprocess.run(['python', __file__])\n"
            "if __name__ == '__main__': parts.other(1)",
            "111",
        ),
    ],
)
def test_an_edit_that_could_be_reached_counts(project, train, old):
    edited = PARTS.replace(old, {"math": "cmath"}.get(old, "7\n"), 1)
    before = reached(project, train)
    assert before is None or before != reached(project, train, edited)


def test_a_script_reaches_what_its_main_block_and_its_configuration_name(project):
    script = "import parts\nif __name__ == '__main__':\n    parts.used(1)"
    project.write("conf.yaml", "model: parts.Net")

    def after(old, script=script):
        return reached(
            project, script, PARTS.replace(old, "7"), "command: python train.py conf.yaml"
        )

    assert after("111") == after("nothing") != after("222")
    assert after("SCALE * x") != after("nothing")
    assert after("nothing", "import parts\ndef found_by_a_launcher(): 0") is None
