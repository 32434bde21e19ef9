"""What a function or script accepts, and where its code is."""
