"""What every layer stands on: errors, plain types, records, safe text, intervals, randomness."""
