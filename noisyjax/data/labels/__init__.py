"""From labels or votes, as they are spelled, to class numbers and back."""
