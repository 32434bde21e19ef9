"""The frames that users load and export."""
