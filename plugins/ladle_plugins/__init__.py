"""The built-in plugins, one folder and one entry point each."""
