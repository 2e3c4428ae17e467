"""Messages of the extraction pipeline."""

from mienwave.report.messages import Messages

MESSAGES: Messages = {
    "no_measure_values": "All measures of the extractor are missing.",
    "no_stream_read": "None of the extractor's streams could be read.",
    "multiple_faces_in_trial": (
        "{face_count} faces were in view, and the largest was tracked. If that is not the "
        "participant, set the column person to left, right, centre or a pixel."
    ),
}
