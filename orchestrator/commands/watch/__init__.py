"""`orch watch`: the report, kept current while a grid runs."""
