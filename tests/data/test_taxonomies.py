"""A taxonomy is read as its author meant it, or is refused by name."""

import pytest

from hyperjax.data.sources.tables.taxonomies import read_taxonomy
from hyperjax.errors import UserError

RANKS = [
    row.split(",")
    for row in (
        "kingdom,phylum,class,order,family,genus,species",
        "Animalia,Chordata,Aves,Passeriformes,Corvidae,Pica,Pica pica",
        "Animalia,Chordata,Aves,Passeriformes,Corvidae,Corvus,Corvus corax",
        "Animalia,Chordata,Mammalia,Carnivora,Canidae,Vulpes,Vulpes vulpes",
    )
]
SPECIES = [row[-1] for row in RANKS[1:]]


@pytest.fixture
def read(tmp_path):
    def read(names, *rows):
        lines = [row if isinstance(row, str) else ",".join(row) for row in rows]
        (tmp_path / "taxonomy.csv").write_text("\n".join(lines))
        return read_taxonomy(tmp_path / "taxonomy.csv", names)

    return read


@pytest.mark.parametrize("step", [1, -1], ids=["coarse first", "fine first"])
def test_the_classes_say_which_column_is_the_finest(read, step):
    tree = read(SPECIES, "Birds,and,foxes,of,the,north,", *(row[::step] for row in RANKS))
    assert (tree.levels, *tree.lineages) == tuple(tuple(row[::-1]) for row in RANKS)


def test_a_common_name_after_the_species_is_not_a_level(read, caplog):
    rows = zip(RANKS, ["vernacular", "magpie", "raven", "fox"], strict=True)
    assert read(SPECIES, *([*row, name] for row, name in rows)).levels[-1] == "kingdom"
    assert "not levels: 'vernacular'" in caplog.text


def test_two_levels_called_class_keep_names_of_their_own(read):
    tree = read(SPECIES, ["class", *RANKS[0][-2::-1]], *(row[::-1] for row in RANKS[1:]))
    assert len(set(tree.levels)) == 7 and tree.nodes(tree.levels.index("class")) == SPECIES


@pytest.mark.parametrize(
    ("names", "rows", "message"),
    [
        ("012", ["class,family", "0,0", "2,1"], "no family for the classes '1'"),
        ("abc", ["class,order", "a,x", "b,NA", "c,NA"], "line 3.*repeat the name below"),
        ("abc", ["class,order", "a,x", "b,", "c,"], "line 3.*repeat the name below"),
        ("abc", ["class,order,notes", "a,x,ok", "b,x,ok", "c,y,ok"], "'notes' would be a level"),
        ("01", ["id,species,family", "0,1,A", "1,0,B"], "could be 'id', 'species'"),
        ("abc", ["a,x", "b,x", "c,y"], "needs a header row"),
        ("abc", ["f,name,g", "x,a,u", "x,b,v", "y,c,v"], "to its left or to its right"),
        ("ab", ["class,genus,family", "a,Morus,x", "b,Morus,y"], "'Morus' has two parents"),
        (
            ["a", "b", "Plecoptera"],
            ["class,genus,order", "a,Perla,Plecoptera", "b,Plecoptera,Lepidoptera"],
            "'Plecoptera'.*different groups on the levels 'genus', 'order'",
        ),
    ],
)
def test_what_is_ambiguous_is_refused_by_name(read, names, rows, message):
    with pytest.raises(UserError, match=message):
        read(list(names), *rows)
