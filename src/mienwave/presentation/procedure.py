"""The trial sequence of Huang 2017, sections 3.1 and 3.2."""

import math
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Any

from mienwave.acquisition.recorder import Recorder, make_write_error
from mienwave.errors import InputError
from mienwave.issues import Issue
from mienwave.models.inference import Model
from mienwave.presentation.clips import format_conversion_hint
from mienwave.presentation.experimenter_controller import ONLINE_PREFIX, ExperimenterController
from mienwave.presentation.presenter import (
    Presenter,
    RunStoppedError,
    TrialInterruptedError,
    UnplayableClipError,
)
from mienwave.presentation.session_log import Row
from mienwave.presentation.session_store import SessionStore
from mienwave.realtime import monitor
from mienwave.realtime.buffer import SignalBuffer


class Procedure:
    """Presents the remaining trials of a session. With a model, the experiment is online."""

    def __init__(
        self,
        store: SessionStore,
        buffer: SignalBuffer,
        model: Model | None,
        announce: Callable[[str], object],
    ) -> None:
        self.plan, self.store, self.buffer, self.model = store.plan, store, buffer, model
        self.acquisition = buffer.acquisition
        self.presenter = Presenter(self._poll_state, self.plan.texts)
        self.controller = ExperimenterController(store, self.presenter, announce)
        self._urls = {clip.file: f"clips/{index}" for index, clip in enumerate(self.plan.clips)}
        self._recorder: Recorder | None = None
        self._windowed = False
        self._next_poll_time = 0.0
        #: The quality of each source, sampled once per second while a clip plays.
        self._quality: defaultdict[str, list[float]] | None = None

    def run(self) -> str:
        """Return the outcome: "done", "stopped" or "declined"."""
        outcome = "stopped"
        try:
            try:
                outcome = self._run_session()
            except RunStoppedError, KeyboardInterrupt:
                outcome = self._handle_early_stop()
            finally:
                self.controller.recording, self.controller.trial = False, None
                self.presenter.show_screen(outcome, earlier=self.store.has_earlier_data)
                if self._recorder:
                    self._recorder.close()
                self.store.close()
        except OSError as error:
            self.acquisition.stop_with_error(make_write_error(self.store.directory, error))
        except Exception as error:  # Stored so that the experimenter's page displays it.
            self.acquisition.stop_with_error(error)
        finally:
            self.controller.ended = True
        self.acquisition.raise_if_failed()
        return outcome

    def _handle_early_stop(self) -> str:
        """Cancel the queued redos if no other trial remains, which completes the session."""
        if self.store.remaining != self.store.redo:
            return "stopped"
        for trial in self.store.redo:
            self.store.skip_trial(trial)
            self.controller.announce(f"Trial {trial} was not redone, and keeps its earlier take.")
        return "done"

    def _poll_state(self) -> None:
        """Process errors, commands and periodic tasks while a screen is displayed."""
        self.acquisition.raise_if_failed()
        self.controller.process_commands()
        now = self.acquisition.clock.now()
        if self._recorder and self.presenter.windowed != self._windowed:
            self._windowed = self.presenter.windowed
            self._recorder.add_marker(now, "in a window" if self._windowed else "full screen")
        if now < self._next_poll_time:
            return
        self._next_poll_time = now + 1
        if self._quality is not None:
            for name, fraction in monitor.measure_quality(self.buffer).items():
                self._quality[name].append(fraction)
        elif self.store.write_issue and not self.controller.trial:
            self.store.flush()

    def _run_session(self) -> str:
        controller = self.controller
        if not self._request_consent():
            self.store.record_declined_consent()
            return "declined"
        applause = self.model is not None and self.plan.timing.applause > 0
        sound = applause or any(clip.info.sound for clip in self.plan.clips)
        self.presenter.show_screen("check", sound=sound)
        self.presenter.wait_for_response()
        self._wait_until_ready()
        self._recorder = recorder = Recorder(self.acquisition, self.store.begin_run())
        controller.recording = True
        while controller.next_trial or self._wait_for_review():
            try:
                self._wait_until_ready()
                if trial := controller.next_trial:
                    controller.trial, controller.retry_trial = trial, None
                    controller.predictions = {}
                    is_correct = self._run_trial(trial, recorder)
                    controller.trial = None
                    self._show_feedback_and_rest(is_correct, recorder)
            except TrialInterruptedError as reason:
                controller.retry_trial = controller.trial or controller.retry_trial
                controller.trial = None
                recorder.add_marker(self.acquisition.clock.now(), f"abandoned: {reason}")
                if isinstance(reason, UnplayableClipError):
                    controller.paused = True
                    self._report_playback_error(reason, Issue("run_paused_for_clip"))
        return "done"

    def _request_consent(self) -> bool:
        """Request consent, after the page has verified that it can play the remaining clips."""
        while True:
            upcoming = filter(None, map(self.store.find_clip, self.store.remaining))
            clips = {self._urls[clip.file]: clip.info.sound for clip in upcoming}
            if not clips:
                raise RunStoppedError
            if self.presenter.screen.get("clips") != clips:
                self.presenter.show_screen("consent", clips=clips)
            try:
                agreed = self.presenter.wait_for_response() is True
            except UnplayableClipError as error:
                self._report_playback_error(error, Issue("consent_blocked_by_clip"))
            except TrialInterruptedError:
                self.controller.issues = []
            else:
                self.controller.issues = []
                return agreed

    def _report_playback_error(self, error: UnplayableClipError, next_step: Issue) -> None:
        issues = []
        for file, url in self._urls.items():
            if (cause := error.causes.get(url)) == "blocked":
                issues.append(Issue("autoplay_blocked", file=file))
            elif cause is not None:
                remedy = format_conversion_hint(file)
                issues.append(Issue("playback_failed", file=file, cause=cause, remedy=remedy))
        self.controller.report_issues(*issues, next_step)

    def _wait_until_ready(self) -> None:
        presenter, controller = self.presenter, self.controller
        while controller.next_trial:
            states = {feed.state for feed in self.acquisition.feeds.values()}
            if controller.paused or "lost" in states:
                screen = "paused" if controller.paused else "waiting"
                presenter.participant_ready = False
            elif not presenter.participant_ready or presenter.left_full_screen:
                screen = "ready"
            elif states == {"live"}:
                return
            else:
                screen = "waiting"
            is_retry = controller.retry_trial == controller.next_trial
            if (presenter.screen["screen"], presenter.screen.get("again")) != (screen, is_retry):
                presenter.show_screen(screen, again=is_retry)
            presenter.wait_seconds(0.05)

    def _wait_for_review(self) -> bool:
        """Wait for the experimenter after the last trial. Return True if a redo is queued.

        There is no wait if the experimenter's page never connected and no issue occurred.
        """
        controller, store = self.controller, self.store
        has_issues = any(map(controller.find_quality_issues, store.trials[-1:]))
        while controller.next_trial is None:
            requires_review = controller.page_connected or has_issues or store.write_issue
            if controller.finish_requested or not requires_review:
                return False
            if self.presenter.screen["screen"] != "review":
                self.presenter.show_screen("review")
                controller.announce(
                    f"{store.write_issue or ''} Still recording: redo a trial or finish on the "
                    "experimenter's page, or finish with Ctrl+C.".strip()
                )
            self.presenter.wait_seconds(0.05)
        self.presenter.participant_ready = False
        return True

    def _run_trial(self, trial: int, recorder: Recorder) -> bool:
        """Record one trial. Return True if the model's prediction equals its label."""
        presenter, clock, clip = self.presenter, self.acquisition.clock, self.store.find_clip(trial)
        assert clip, "trials whose clip is not in the plan are skipped"
        start_time = clock.now()
        for screen in ("blank", "cross"):
            self._show_timed_screen(screen, recorder)
        if presenter.left_full_screen:
            raise TrialInterruptedError("the full screen was left before the clip")
        presenter.show_screen("clip", url=self._urls[clip.file])
        onset = clock.from_timestamp(presenter.wait_for_response("shown"))
        take = self.store.begin_take(trial)
        recorder.add_marker(onset, f"trial {trial} take {take}")
        if self.model:
            self.buffer.retain_from = onset
        quality = self._quality = defaultdict[str, list[float]](list)
        responses: Row = {}
        try:
            end = clock.from_timestamp(presenter.wait_for_response("ended"))
            self._quality = None
            full_screen = not (presenter.windowed or presenter.left_full_screen)
            recorder.add_marker(end, "clip end")
            self._show_rating_screen(0)
            emotion = self._predict_emotion(onset, end)
            for index, scale in enumerate(self.plan.ratings):
                responses[scale] = presenter.wait_for_response()
                self._show_rating_screen(index + 1)
            recorder.sync_to_disk(end)
        except TrialInterruptedError as reason:
            self.store.update_take(abandoned=str(reason), chose=responses)
            raise
        finally:
            self.buffer.retain_from, self._quality = math.inf, None

        row: Row = {"subject": self.store.subject, "session": self.store.session}
        row |= {"trial": trial, "stimulus": clip.name}
        for kind, track in recorder.tracks.items():
            row[kind] = track.path.relative_to(self.store.study).as_posix()
            row[f"{kind}_start"] = round(onset - track.start, 4)
        baseline = min(self.plan.timing.blank + self.plan.timing.cross, max(onset - start_time, 0))
        row |= {"duration": round(end - onset, 4), "baseline": round(baseline, 3)}
        row |= {name: self.plan.get_choices(name)[choice] for name, choice in responses.items()}
        if clip.emotion:
            row["intended" if "emotion" in responses else "emotion"] = clip.emotion
        row["take"] = take
        for kind, track in recorder.tracks.items():
            row[f"{kind}_lost"] = round(track.get_missing_duration(onset, end), 2)
        row["full_screen"] = int(full_screen)
        row |= {ONLINE_PREFIX + name: label for name, label in self.controller.predictions.items()}
        if self.acquisition.simulated:
            row["simulated"] = 1
        mean_quality = {kind: round(fmean(values), 2) for kind, values in quality.items()}
        self.store.update_take(chose=responses, quality=mean_quality)
        self.store.finish_trial(row)
        if reasons := ", ".join(map(str, self.controller.find_quality_issues(row))):
            self.controller.announce(f"Trial {trial} ({clip.name}) may need a redo: {reasons}.")
        return emotion is not None and emotion == row["emotion"]

    def _show_rating_screen(self, index: int) -> None:
        if index < len(self.plan.ratings):
            scale = self.plan.ratings[index]
            choices = list(self.plan.get_choices(scale))
            self.presenter.show_screen("rating", scale=scale, choices=choices)

    def _predict_emotion(self, onset: float, end: float) -> str | None:
        """Store each method's prediction for the clip's interval, and return the model's."""
        if not self.model:
            return None
        self.buffer.wait_for_time(end)
        signals = self.buffer.get_eeg(onset - 1, end), self.buffer.get_faces(onset - 1, end)
        try:
            prediction = self.model.predict_window(*signals, stop=end, span=end - onset)
        except InputError as error:  # A failed prediction must not stop the recording.
            self.controller.report_issues(Issue("online_prediction_failed", reason=str(error)))
            return None
        if prediction.rejections:
            self.controller.report_issues(*prediction.rejections.values())
        self.controller.predictions = {name: out[0] for name, out in prediction.methods.items()}
        return prediction.emotion

    def _show_feedback_and_rest(self, is_correct: bool, recorder: Recorder) -> None:
        store = self.store
        if is_correct and (seconds := self.plan.timing.applause):
            self._show_timed_screen("applause", recorder, seconds=seconds)
        if store.remaining:
            total = store.trial_count - len(store.skipped)
            finished_count = total - len(store.remaining)
            self._show_timed_screen("rest", recorder, finished=finished_count, total=total)

    def _show_timed_screen(self, screen: str, recorder: Recorder, **content: Any) -> None:
        self.presenter.show_screen(screen, **content)
        recorder.add_marker(self.acquisition.clock.now(), screen)
        self.presenter.wait_seconds(getattr(self.plan.timing, screen))
