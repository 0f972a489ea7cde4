import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def printed_numbers(script, capsys):
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    return [float(number) for number in re.findall(r": (\S+)", capsys.readouterr().out)]


def test_the_head_on_a_model_of_ones_own_learns_the_digits(capsys):
    (accuracy,) = printed_numbers("own_model.py", capsys)
    assert accuracy > 0.85


def test_a_tree_fits_the_ball_better_than_euclidean_space(capsys):
    hyperbolic, euclidean = printed_numbers("embed_tree.py", capsys)
    assert hyperbolic < euclidean / 2
