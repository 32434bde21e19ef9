"""The built-in workloads. They import only the contract: no Ray, no polars."""
