import json

import pytest

from handrail import HandrailError
from handrail.core.files import digest
from handrail.runs.entries import Origin, Outcome
from handrail.runs.store import Store


@pytest.fixture
def manifest(tmp_path):
    Store(tmp_path, "").put(0, Outcome({("m", "p"): {"violations": 0, "x": 0.25}}), Origin({"env": "a"}, {"b": "c"}), 1)
    return tmp_path / "0/manifest.json"


def test_no_flipped_bit_passes_for_other_contents(manifest, tmp_path, caplog):
    whole, expected = manifest.read_bytes(), Store(tmp_path, "")[0].manifest
    for bit in range(8 * len(whole)):
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        manifest.write_bytes(flipped)
        assert [entry.manifest for entry in Store(tmp_path, "").values()] in ([], [expected])
    assert caplog.text.count("is damaged") == 1


def test_version_1_opens_with_no_checksum_and_a_newer_one_is_refused(manifest, tmp_path):
    contents = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(contents | {"version": 1}))
    assert not Store(tmp_path, "")
    del contents["checksum"]
    manifest.write_text(json.dumps(contents | {"version": 1}))
    assert Store(tmp_path, "")[0].metrics.value.tolist() == [0, 0.25]
    newer = contents | {"version": 3}
    manifest.write_text(json.dumps(newer | {"checksum": digest(newer)}))
    with pytest.raises(HandrailError, match="Upgrade Handrail"):
        len(Store(tmp_path, ""))
