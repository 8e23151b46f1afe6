"""Text logs as people save them."""

import gzip
import io

import pandas as pd
import pyarrow as pa
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import HandrailError, read_demonstrations
from handrail.core.actions import Actions
from handrail.core.spaces import Observations
from handrail.logs import text as log_text

CLEAN = "episode,step,obs_0,action,unsafe\n1,0,0.5,1,0\n1,1,-1.25,2,0\n2,0,3,0,1\n"


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(saved_as))
        return read_demonstrations(tmp_path / "log.csv", **options)

    return read


def assert_clean(demos):
    assert demos.to_frame().to_numpy().tolist() == [[0, 0, 0.5, 1], [0, 1, -1.25, 2]]
    assert demos.dropped == {"unsafe": 1}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("0.5", '"0,5"').replace("-1.25", '"-1,25"'),
        CLEAN.replace(",", " , "),
        CLEAN.upper().replace("_", " "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,,,\n  \n"),
        'Episode log, "step" by step\n\n' + CLEAN,
        CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",yes\n"),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
    ],
)
def test_other_spellings_give_the_clean_result(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "zst"])
def test_compressed_files_are_read_and_cut_ones_refused(tmp_path, suffix):
    path = tmp_path / f"log.csv.{suffix}"
    if suffix == "zst":
        path.write_bytes(pa.compress(CLEAN.encode(), "zstd", asbytes=True))
    else:
        pd.read_csv(io.StringIO(CLEAN)).to_csv(path)
    assert_clean(read_demonstrations(path))
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(HandrailError, match="cannot be read"):
        read_demonstrations(path)


def test_the_text_limit_holds_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(log_text, "MAX_TEXT_BYTES", 1000)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode() * 100))
    with pytest.raises(HandrailError, match="limit for text"):
        read_demonstrations(tmp_path / "log.csv.gz")


def test_another_encoding_must_be_named(read):
    with pytest.raises(HandrailError, match="encoding="):
        read(CLEAN, "utf-16")
    assert_clean(read(CLEAN, "utf-16", encoding="utf-16"))


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [("1,250", ",", 1.25), ("1,250", ".", 1250), ("1.250", ",", 1250), ("1.250,5", ",", 1250.5)],
)
def test_a_doubtful_decimal_mark_must_be_named(read, cell, decimal, value):
    text = f"episode;step;obs;action\n0;0;{cell};1\n"
    with pytest.raises(HandrailError, match=r"line 2, column 'obs'.*decimal="):
        read(text)
    assert read(text, decimal=decimal).obs.item() == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("episode,step,obs,action\n\n", "no steps"),
        ("episode,step,obs,action\n,,,\n", "no steps"),
        ("Title\nrun,t,x,a\n0,0,0,0\n", "line 2 .*no column 'episode'; found 'run', 't'"),
        ("Title\n\n" + CLEAN.replace("-1.25", "n/a"), "line 5, column 'obs_0': found 'n/a'"),
        (CLEAN.replace("-1.25", "-1,25"), "line 3: it has 6 cell"),
        (CLEAN + "\n2,1", "line 6: it has 2 cell"),
        ('episode,step,obs,action,note\n0,0,0,0,"open\n0,1,0,0,x\n', "line 2: a quote is left open"),
    ],
)
def test_faults_name_their_line(read, text, message):
    with pytest.raises(HandrailError, match=message):
        read(text)


def test_an_action_outside_the_space_is_named_with_its_line(read):
    with pytest.raises(HandrailError, match="Row 5: the action 2"):
        read("Title\n\n" + CLEAN).check(Observations.of(spaces.Box(-9, 9)), Actions.of(spaces.Discrete(2)))


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(
            st.floats(width=32, allow_nan=False, allow_infinity=False),
            st.sampled_from(["", "\n", " \n", ",,,,\n", ",\n\n"]),
            st.sampled_from(["", "fine", '"two\nlines"', '"a, ""b"""', '5" tall']),
        ),
        min_size=1,
        max_size=6,
    )
)
def test_values_and_lines_survive_empty_rows_and_notes(tmp_path_factory, rows):
    text, lines = "Title\nepisode,step,obs,action,note\n", []
    for step, (value, filler, note) in enumerate(rows):
        text += filler
        lines.append(text.count("\n") + 1)
        text += f"a,{step},{value!r},0,{note}\n"
    path = tmp_path_factory.getbasetemp() / "notes.csv"
    path.write_text(text)
    demos = read_demonstrations(path, ignore="note")
    assert (demos.obs[:, 0].tolist(), demos.source_row.tolist()) == ([row[0] for row in rows], lines)
