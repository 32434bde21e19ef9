"""The frames that users load, and the tables that papers print."""
