"""What a function or script accepts, and the fingerprint of its code."""
