"""The experiment: its plan, stimulus presentation and session storage."""
