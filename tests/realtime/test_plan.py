from pathlib import Path

import av
import pytest
from live_parts import get_issue_values, write_clip, write_plan

import mienwave
from mienwave.errors import DataWarning, InputError
from mienwave.io.video.container import probe_video
from mienwave.presentation import clips
from mienwave.presentation.plan import DEFAULT_TEXTS, Timing, read_plan


def test_draft_has_huang2017_defaults_and_labels_from_paths(tmp_path, cli):
    for name in ("Happy/1.webm", "sad/1.webm", 'café "angry".webm', "happy or sad.webm"):
        write_clip(tmp_path / "clips" / name.replace('"', "'"), 0.2)
    (tmp_path / "clips/._1.webm").write_text("what macOS leaves on other disks")

    assert cli("plan", tmp_path / "clips", "-o", tmp_path / "plans/plan.toml").status == 0

    plan = read_plan(tmp_path / "plans/plan.toml")
    assert {clip.name: clip.emotion for clip in plan.clips} == {
        "Happy/1.webm": "happiness",
        "sad/1.webm": "sadness",
        "clips/café 'angry'.webm": "anger",
        "clips/happy or sad.webm": "",
    }
    assert plan.timing == Timing(blank=5, cross=2, applause=4, rest=10)
    assert plan.ratings == ("valence", "arousal", "emotion", "intensity")
    assert list(plan.emotions.values()) == ["happiness", "neutral", "sadness", "fear", "anger"]


def test_draft_lists_every_text_and_sorts_clips_naturally(tmp_path):
    for name in ("10.webm", "9.webm"):
        write_clip(tmp_path / name, 0.2)
    head, texts = mienwave.plan(tmp_path, output=tmp_path / "plan.toml").split("[text]")
    (tmp_path / "plan.toml").write_text(head + "[text]" + texts.replace("\n# ", "\n"), "utf-8")

    plan = read_plan(tmp_path / "plan.toml")

    assert plan.text == DEFAULT_TEXTS
    assert [clip.name for clip in plan.clips] == ["9.webm", "10.webm"]


def test_draft_never_replaces_a_plan(tmp_path):
    plan = write_plan(tmp_path, 1, 0.2)
    before = plan.read_text()

    with pytest.raises(InputError, match=r"plan\.toml exists"):
        mienwave.plan(tmp_path / "clips", output=plan)
    assert plan.read_text() == before


def test_unsupported_video_codec_is_reported(tmp_path):
    write_clip(tmp_path / "good.webm", 0.2)
    write_clip(tmp_path / "old.avi", 0.2, "mpeg4")
    with pytest.warns(DataWarning) as caught:
        assert "old.avi" not in mienwave.plan(tmp_path)
    assert "old.avi (mpeg4 in .avi)" in get_issue_values(caught, "clip_omitted_from_plan")["reason"]

    (tmp_path / "plan.toml").write_text('clips = ["old.avi"]')
    with pytest.raises(InputError, match=r"Convert it to H\.264"):
        read_plan(tmp_path / "plan.toml")


@pytest.mark.parametrize(("suffix", "sound"), [("mp4", "ac3"), ("mkv", "eac3"), ("mov", "alac")])
def test_unsupported_audio_codec_is_rejected(tmp_path, suffix, sound):
    write_clip(tmp_path / f"a film.{suffix}", 0.3, "libx264", sound)
    write_clip(tmp_path / f"good.{suffix}", 0.3, "libx264", "aac")
    (tmp_path / "plan.toml").write_text(f"clips = ['good.{suffix}', 'a film.{suffix}']")

    with pytest.raises(
        InputError, match=rf"a film\.{suffix} without its sound \({sound}\)"
    ) as caught:
        read_plan(tmp_path / "plan.toml")

    assert "-c:a aac" in str(caught.value)
    assert f"good.{suffix}" not in str(caught.value)


def test_every_truncated_or_corrupt_clip_is_reported(tmp_path):
    def write_content(name):
        write_clip(tmp_path / name, 6, "libx264", "aac", movflags="faststart")
        return bytearray((tmp_path / name).read_bytes())

    complete = write_content("cut.mp4")
    (tmp_path / "cut.mp4").write_bytes(complete[: len(complete) // 3])
    for name, kind in (("picture.mp4", "video"), ("sound.mp4", "audio")):
        damaged = write_content(name)
        with av.open(str(tmp_path / name)) as clip:
            packet = list(clip.demux(**{kind: 0}))[40]
        damaged[packet.pos : packet.pos + packet.size] = b"\x5a" * packet.size
        (tmp_path / name).write_bytes(damaged)
    (tmp_path / "plan.toml").write_text("clips = ['cut.mp4', 'picture.mp4', 'sound.mp4']")

    with pytest.raises(InputError) as caught:
        read_plan(tmp_path / "plan.toml")

    cut, image, sound = str(caught.value).splitlines()
    assert str(probe_video(tmp_path / "cut.mp4").issues[0]) in cut
    assert f"video stream of {tmp_path / 'picture.mp4'} is corrupt at" in image
    assert f"audio stream of {tmp_path / 'sound.mp4'} is corrupt at 0.8 s" in sound


def test_clip_is_decoded_again_only_when_it_has_changed(tmp_path, monkeypatch):
    plan, decoded, decode = write_plan(tmp_path, 2, 0.2), [], clips._decode_clip
    read_plan(plan)
    monkeypatch.setattr(
        clips, "_decode_clip", lambda file: decoded.append(file.name) or decode(file)
    )
    write_clip(tmp_path / "clips/1.webm", 0.3, sound="libopus")

    assert [clip.info.sound for clip in read_plan(plan).clips] == [False, True]
    assert decoded == ["1.webm"]


def test_plan_accepts_letter_case_bom_and_synonyms(tmp_path):
    plan = write_plan(tmp_path, 1, 0.2, 'Ratings = ["Emotion"]\nemotions = ["Happy", "sad", "joy"]')
    plan.write_text(plan.read_text(), encoding="utf-8-sig", newline="\r\n")

    with pytest.warns(DataWarning) as caught:
        parsed = read_plan(plan)

    values = get_issue_values(caught, "synonymous_emotion_choices")
    assert values == {"choices": ["Happy", "joy"], "label": "happiness"}
    assert parsed.ratings == ("emotion",)
    assert parsed.emotions == {"Happy": "happiness", "sad": "sadness", "joy": "happiness"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title = 'x'", "clips is empty"),
        ("clips = ['gone.mp4']", "gone.mp4 does not exist"),
        ('clips = ["C:\\clips\\a.mp4"]', "write paths with /"),
        ("clips = [{path = 'a.webm'}]", "clips[1]: Unknown key 'path'"),
        ("clips = ['a.webm', {emotion = 'fear'}]", "clips[2].file is missing"),
        ("clips = ['a.webm']\nseed = true", "seed is True"),
        ("clips = ['a.webm']\nratings = 'emotion'", "ratings is 'emotion'"),
        ("clips = ['a.webm']\nemotions = ['fear', 1]", "emotions: Expected a list of strings"),
        ("clips = ['a.webm']\nshufle = false", "Did you mean 'shuffle'"),
        ("clips = ['a.webm']\nshuffle = 'no'", "shuffle is 'no'"),
        ("clips = ['a.webm']\nratings = ['liking']", "Unknown rating 'liking'"),
        ("clips = ['a.webm']\nratings = []", "trials have no label"),
        ("clips = ['a.webm']\nemotions = ['fear']", "at least two"),
        (
            "clips = ['a.webm']\nemotions = {fear = 'x', anger = 'x'}",
            "emotions: Each label needs a distinct",
        ),
        ("clips = ['a.webm']\ntext.weak = 'Strong'", "distinct values for weak"),
        ("clips = ['a.webm']\ntext.aggree = 'Ja'", "Did you mean 'agree'"),
        ("clips = ['a.webm']\ntext.agree = true", "text.agree is True"),
        pytest.param("clips = " + "[" * 5000 + "]" * 5000, "nested too deeply", id="deep lists"),
        pytest.param("title" + ".a" * 1200 + " = 1", "plan.toml", id="deep tables"),
        ("clips = ['a.webm']\ntiming = 5", "timing: Expected a table"),
        ("clips = ['a.webm']\ntiming.rest = '10 s'", "timing.rest is '10 s'"),
        ("clips = ['a.webm']\ntiming.blank = nan", "timing.blank is nan"),
    ],
)
def test_invalid_plan_is_reported_and_records_nothing(tmp_path, cli, text, message):
    write_clip(tmp_path / "a.webm", 0.2)
    (tmp_path / "plan.toml").write_text(text)

    run = cli("experiment", tmp_path / "plan.toml", "-o", tmp_path / "study", "--subject", "s1")

    assert run.status == 2
    assert "plan.toml" in run.err
    assert message in run.err
    assert not (tmp_path / "study").exists()


def test_calibration_plan_covers_model_classes(tmp_path):
    released = Path(__file__).parents[1] / "fixtures" / "format1"
    model, clip = released / "default.model", released / "experiment/clips/0.webm"
    for name in ("happy/1", "happy/2", "happy/3", "fear/1", "other"):
        (file := tmp_path / "clips" / f"{name}.webm").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(clip.read_bytes())
    with pytest.raises(InputError, match="no clip of sadness"):
        mienwave.plan(tmp_path / "clips", calibrate=model)
    (tmp_path / "clips/sad.webm").write_bytes(clip.read_bytes())
    mienwave.plan(tmp_path / "clips", output=tmp_path / "short.toml", calibrate=model, each=2)
    plan = read_plan(tmp_path / "short.toml")
    assert sorted(clip.emotion for clip in plan.clips) == ["happiness", "happiness", "sadness"]
    assert plan.ratings == ()
