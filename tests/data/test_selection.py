"""Which columns are features, and which is the label."""

import pytest

from mlpalg import DataError

ROWS = "1.5,2.5,3.5,0\n4.5,5.5,6.5,1\n"


@pytest.mark.parametrize(
    ("header", "options", "first_row", "label"),
    [
        ("Petal Width,SEPAL_length ,c,label", {"features": ["sepal length", "petal.width"]}, [2.5, 1.5], "0"),
        ("width (cm),2nd,c,label", {"features": ["_2nd", "width__cm_"]}, [2.5, 1.5], "0"),
        ("a,A,c,label", {"features": ["A", "a"]}, [2.5, 1.5], "0"),
        ("a,b,c,kind", {"features": ["c", "b", "a"]}, [3.5, 2.5, 1.5], "0"),
        ("a,Target,c,d", {"features": ["a", "c"]}, [1.5, 3.5], "2.5"),
        ("0,1,2,3", {"features": ["a", "b", "c"]}, [1.5, 2.5, 3.5], "0"),
        ("class,b,c,d", {"width": 3}, [2.5, 3.5, 0], "1.5"),
        ("y,b,c,d", {}, [2.5, 3.5, 0], "1.5"),
        ("x,y,z,target", {}, [1.5, 2.5, 3.5], "0"),
        ("x,y,z,inside", {"width": 3}, [1.5, 2.5, 3.5], "0"),
        ("x,y,z,inside", {"features": ["y", "x", "z"]}, [2.5, 1.5, 3.5], "0"),
        ("a,b,c,d", {"label": "A", "ignore": ["c"]}, [2.5, 0], "1.5"),
        ("a,b,c,d", {"label": "-2"}, [1.5, 2.5, 0], "3.5"),
        ("a,b,c,d", {"features": ["p", "q"], "columns": ["c", "0"], "label": "d"}, [3.5, 1.5], "0"),
        ("a,b,c,d", {"features": ["a", "b"], "columns": ["b", "a"], "label": "d"}, [1.5, 2.5], "0"),
    ],
)
def test_feature_and_label_selection(read_content, header, options, first_row, label):
    table = read_content(f"{header}\n{ROWS}", labels="required", **options)
    assert (table.x[0].tolist(), table.labels[0]) == (first_row, label)


def test_last_column_as_label_gives_a_note(read_content):
    assert (
        "took the last column, 'd', as the label"
        in read_content("a,b,c,d\n" + ROWS, width=3, labels="required").notes[0]
    )
    assert not read_content("a,b,c,label\n" + ROWS, width=3, labels="required").notes


def test_identifier_as_feature_gives_a_note(read_content):
    assert "took column 'user_id' as a feature" in read_content("user_id,a,label\n7,0.5,0\n9,1.5,1\n", width=2).notes[0]
    assert not read_content("humid,paid,c,label\n" + ROWS).notes


def test_the_only_column_of_text_is_the_label(read_content):
    assert read_content("cat,1.5,2.5\ndog,3.5,4.5\ncat,1.5,2.5\n", width=2, labels="required").labels[1] == "dog"


def test_unused_dummy_columns_are_not_the_label(read_content):
    table = read_content("a,sex_f,sex_m,sick\n0.5,1,0,7\n1.5,0,1,8\n", features=["a"], labels="required")
    assert (table.labels.tolist(), table.one_hot) == (["7", "8"], None)


def test_blank_pixels_are_not_the_label(read_content):
    first, last = ("".join(line.format(row % 3) for row in range(12)) for line in ("{},0,9,0,0\n", "0,9,0,0,{}\n"))
    with pytest.raises(DataError, match="the label may be the first"):
        read_content(first, width=4, labels="required")
    assert (
        read_content(first, width=4, label="0").labels.tolist()
        == read_content(last, width=4, labels="required").labels.tolist()
    )


def test_optional_labels_require_a_label_name(read_content):
    assert read_content("a,b,c,d\n" + ROWS).labels is None
    assert read_content("x,y\n1,2\n3,4\n").features == ("x", "y")
    assert read_content("a,b,c,class\n" + ROWS).labels.tolist() == ["0", "1"]


def test_unrequested_labels_are_not_validated(read_content):
    table = read_content("a,label,b\n1,,2\n3,n/a,4\n", width=2, labels="none")
    assert (table.x.tolist(), table.labels) == ([[1, 2], [3, 4]], None)


@pytest.mark.parametrize(
    "text",
    [
        "7,0.5,1\n8,0.5,1\n9,1.5,0\n",
        "1.5,2.5,0\n4.5,5.5,1\n",
        "".join(f"{row * 7 % 31},0.5,{row % 2}\n" for row in range(20)),
        "a,b,c\n1.5,2.5,3.5\n",
        "a,label\n1,0\n",
    ],
)
def test_no_column_is_dropped_by_position_without_labels(read_content, text):
    with pytest.raises(DataError, match="takes 2 inputs, but there"):
        read_content(text, width=2, labels="none")


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("a,p,q,r", {"width": 1}),
        ("a,p,q,r", {"features": ["a"]}),
        ("a,p,q,r", {"label": "p,q,r"}),
        ("a,y0,y1,y2", {}),
        ("a,kind_p,kind_q,kind_r", {}),
    ],
)
def test_one_hot_columns_become_indices(read_content, header, options):
    table = read_content(f"{header}\n0.5,0,0,1\n1.5,1.0,0,0\n2.5,0,1,0\n", labels="required", **options)
    assert (table.x.shape, table.labels.tolist()) == ((3, 1), ["2", "0", "1"])
    assert table.one_hot == tuple(header.split(",")[1:])


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("a,b,c,label", {"features": ["a", "z"]}, "needs the column z, but the columns are: a, b, c, label"),
        ("a,b,c,label", {"width": 2}, r"takes 2 inputs, but there are 3 columns \(a, b, c\)"),
        ("a,b,c,label", {"label": "kind"}, "there is no column 'kind'"),
        ("a,b,c,label", {"ignore": ["9"]}, "there is no column '9'"),
        ("a,a,c,label", {"features": ["a"]}, "2 columns are named 'a'"),
        ("a,a,c,label", {}, "these repeat: a"),
        ("a,b,c,d", {"features": list("abcd")}, "there are no labels"),
        ("a,b,c,d", {"features": ["a", "b"], "label": "a"}, "'a' is a feature, so it cannot be the label"),
        ("a,b,c,d", {"label": "c,d"}, "line 2, column 'c': one-hot labels must have one 1"),
    ],
)
def test_invalid_selection_error_names_the_cause(read_content, header, options, message):
    with pytest.raises(DataError, match=message):
        read_content(f"{header}\n{ROWS}", labels="required", **options).labels.tolist()
