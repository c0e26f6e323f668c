"""Rules for outcomes that keep arriving: levels that adapt, and alarms."""
