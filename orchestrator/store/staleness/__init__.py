"""What each result was made from, and whether today's files would still make it."""
