"""The notes of a team: what they hold, how they are filtered, indexed and picked."""
