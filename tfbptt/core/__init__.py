"""What every layer stands on: errors, plain types, records on disk, intervals, random streams."""
