import csv
import io

import numpy as np

from mlpalg.data import writing


def write_and_parse(columns):
    writing.write_csv(stream := io.BytesIO(), columns)
    return list(csv.reader(io.StringIO(stream.getvalue().decode(), newline="")))


def test_formulas_become_text_and_numbers_stay_numbers():
    formulas, harmless = ["=1+1", "@SUM(A1)", "+a", "-1+2", " =1"], ["-1", "+2.5", "-", "a=b", 'say "é", twice\n', ""]
    header, *rows = write_and_parse({"=name": formulas + harmless, "n": range(-5, 6)})
    assert header == ["'=name", "n"]
    assert rows == [[text, str(n)] for n, text in enumerate(["'" + text for text in formulas] + harmless, -5)]


def test_floats_read_back_exactly(rng):
    values = np.float32(rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500))
    assert np.float32([row[0] for row in write_and_parse({"score": values})[1:]]).tolist() == values.tolist()


def test_an_array_is_written_in_batches_even_to_a_pipe(rng):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    array = np.float32(rng.normal(size=(1001, 3)))
    for stream in io.BytesIO(), Pipe():
        writing.write_npy(stream, np.array_split(np.asfortranarray(array), 4), 3)
        assert np.load(io.BytesIO(stream.getvalue())).tolist() == array.tolist()
