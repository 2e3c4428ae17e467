import numpy as np
import pytest
from exports import index_issues, make_thinkgear_packet
from hypothesis import given
from hypothesis import strategies as st

from mienwave.io.eeg.thinkgear import ThinkGearParser
from mienwave.recordings.eeg import open_eeg

RAW = bytes.fromhex("AA AA 04 80 02 FF 38 46")
POWERS = make_thinkgear_packet(0x02, 0, 0x83, 24, 0x00, 0xA1, 0xB2, 0x00, 0x00, 0x94, *[0] * 18)


def parse_in_chunks(stream, size):
    parser = ThinkGearParser()
    return parser, [
        parser.parse_bytes(stream[offset : offset + size]) for offset in range(0, len(stream), size)
    ]


@pytest.mark.parametrize("size", [1, 7, 4096])
def test_undocumented_rows_are_skipped(size):
    undocumented = bytes.fromhex("AA AA 02 BA 04 41 AA AA 02 BC 04 3F")
    parser, chunks = parse_in_chunks(
        undocumented + RAW * 100 + RAW[:-1] + b"\x47" + RAW * 411, size
    )
    assert [value for chunk in chunks for value in chunk.raw] == [-200] * 511
    assert parser.checksum_failures == 1
    microvolts = np.concatenate([chunk.microvolts for chunk in chunks])
    assert np.flatnonzero(np.isnan(microvolts)).tolist() == [100]
    assert microvolts[0] == pytest.approx(-43.9, abs=0.05)


def test_band_powers_are_big_endian_and_no_contact_is_nan():
    parser = ThinkGearParser()
    assert parser.parse_bytes(POWERS).summaries[0].powers[:2] == (41394, 148)
    assert parser.has_contact
    parsed = parser.parse_bytes(bytes.fromhex("AA AA 02 02 C8 35") + RAW * 5)
    assert not parser.has_contact
    assert np.isnan(parsed.microvolts).tolist() == [True] * 5


def test_extended_codes_and_extra_sync_bytes_are_skipped():
    stream = b"\xaa" + make_thinkgear_packet(0x55, 0x80, 2, 1, 1, 0x04, 60, 0x80, 2, 0, 5)
    parsed = ThinkGearParser().parse_bytes(stream)
    assert (parsed.raw, parsed.summaries[0].attention) == ([5], 60)


@given(
    st.lists(st.binary(max_size=12) | st.sampled_from([RAW, POWERS, b"\xaa\xaa"])),
    st.integers(1, 20),
)
def test_result_is_independent_of_chunk_boundaries(parts, size):
    stream = b"".join(parts)
    reference_parser, (parser, chunks) = ThinkGearParser(), parse_in_chunks(stream, size)
    expected = reference_parser.parse_bytes(stream)
    assert [value for chunk in chunks for value in chunk.raw] == expected.raw
    assert [summary for chunk in chunks for summary in chunk.summaries] == expected.summaries
    assert parser.checksum_failures == reference_parser.checksum_failures


def test_missing_samples_between_summaries_are_reported(tmp_path):
    path = tmp_path / "capture.raw"
    path.write_bytes(POWERS + RAW * 512 + POWERS + RAW * 412 + POWERS + RAW * 512)
    recording = open_eeg(path)
    assert recording.duration == 3
    assert index_issues(recording.issues)["lost_samples"]["count"] == 100


def test_real_capture_is_parsed(data):
    path = data / "formats/thinkgear-bytes/baseline.bytes"
    parser = ThinkGearParser()
    parsed = parser.parse_bytes(path.read_bytes())
    assert (len(parsed.raw), len(parsed.summaries), parser.checksum_failures) == (165093, 322, 0)
    np.testing.assert_array_equal(open_eeg(path).read().data[0], parsed.microvolts)
