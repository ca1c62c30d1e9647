"""The search for settings that `tune` runs."""
